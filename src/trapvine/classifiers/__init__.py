"""Classifiers, plain or with TMM's trap ring."""
