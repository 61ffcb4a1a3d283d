"""The files in a guard's folder. Planning a workflow imports this, so it needs no torch."""

from pathlib import Path

from trapvine.core import artifacts

MODEL_FILE, DETECTOR_FILE, ABOUT_FILE = "model.safetensors", "detector.safetensors", "guard.json"
ONNX_FILE = "guard.onnx"
# The folder's only file if the guard was not worth exporting.
REFUSAL_FILE = "not-exported.json"


def why_not_exported(folder: str | Path) -> str | None:
    """The reason, if the workflow refused to write a guard into `folder`."""
    refusal = Path(folder, REFUSAL_FILE)
    return artifacts.read_header(refusal)["reason"] if refusal.is_file() else None
