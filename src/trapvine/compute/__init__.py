"""Devices, precision, batching and checkpoints."""
