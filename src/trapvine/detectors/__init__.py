"""Detectors turn a batch of images into a differentiable score."""
