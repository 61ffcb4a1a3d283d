"""Decide whether a data set or a model is backdoored."""
