"""Architectures, and loading their weights safely."""
