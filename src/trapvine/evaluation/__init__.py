"""From per-image scores to rates."""
