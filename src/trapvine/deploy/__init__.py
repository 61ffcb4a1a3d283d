"""A classifier and its detector, in use outside the workflow."""
