"""Audit a suspect data set against a small trusted one. Start at `audit.py`."""
