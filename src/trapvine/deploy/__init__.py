"""A classifier and its detector, in use outside the workflow."""

MODEL_FILE, DETECTOR_FILE, ABOUT_FILE = "model.safetensors", "detector.safetensors", "guard.json"
