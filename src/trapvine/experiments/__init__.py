"""Trials with a known answer, and the papers' tables."""
