"""Planted cases with known answers, which measure how often an audit is right."""
