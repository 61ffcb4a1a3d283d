"""Attacks turn a batch of images into a batch of images."""
