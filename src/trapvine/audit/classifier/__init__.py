"""The backdoor scan of a classifier, and its repair."""
