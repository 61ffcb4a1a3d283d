"""Errors, artifacts, seeds and plug-ins. Nothing here imports torch."""
