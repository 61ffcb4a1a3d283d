"""Backdoor triggers, and planting them in a data set."""
