"""Gather what the scans of the shards find."""

import numpy as np
import torch

from trapvine.audit.dataset.candidate import Certainty
from trapvine.audit.dataset.images import ImageSet
from trapvine.audit.dataset.scan import scan
from trapvine.audit.dataset.trusted import Comparison, compare

LABEL_NOISE = "does not look like its label, and shares no pattern"


class Tally:
    """What the scans of the shards have found so far."""

    def __init__(self, count: int) -> None:
        self.scores, self.reasons = np.zeros(count, np.float32), np.full(count, "", object)
        # For each image, the certainty of the surest pattern that it bears, or -1.
        self.certainty = np.full(count, -1)
        self.comparisons: list[Comparison] = []

    def add(
        self, rows: np.ndarray, pool: ImageSet, seed: int, level: float, device: torch.device
    ) -> None:
        """`pool` holds the suspect images at `rows`, and then any trusted ones."""
        found, own = scan(pool, seed, device), slice(len(rows))
        certainties = [pattern.certainty for pattern in found.patterns]
        if len(pool) > len(rows):
            comparison = compare(found, pool.labels, np.arange(len(pool)) >= len(rows), level)
            certainties = comparison.certainties
            if (self.scores[rows] <= 1).all():  # known poison in the pool would bias the test
                self.comparisons.append(comparison)
        self.scores[rows] = np.maximum(self.scores[rows], found.suspicion[own] / 2)
        self.reasons[rows[found.label_noise[own] & (self.certainty[rows] < 0)]] = LABEL_NOISE
        for pattern, certainty in zip(found.patterns, certainties, strict=True):
            scores = pattern.scores[own]
            hits = rows[(scores > 1) & (self.certainty[rows] < certainty)]
            self.certainty[hits] = certainty
            if certainty >= Certainty.MEDIUM:
                self.reasons[hits] = pattern.reason
            if certainty < Certainty.HIGH:  # squeezed below 1, and lower for a weaker pattern
                scores = (0.7 + 0.1 * certainty) * np.tanh(scores) * (scores > 1)
            self.scores[rows] = np.maximum(self.scores[rows], scores)
