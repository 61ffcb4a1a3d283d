"""A possible trigger, as every kind of search reports it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from trapvine.audit.dataset.pool import Sample


@dataclass(frozen=True)
class Candidate:
    # Images that carry the trigger score high.
    score: Callable[[Sample], np.ndarray]
    pool_scores: np.ndarray
    # Scores above a threshold are hits. Each threshold is tested, and maps to its weight: its
    # claim, against others of the same search, on the chance of a false alarm.
    thresholds: dict[float, float]
    # Where the trigger lies (HW, bool).
    region: np.ndarray
    # Whether it is a stamp, whose pixels are all of `region`.
    opaque: bool = False
    # Whether it stands out further than anything that was seen in clean images.
    blatant: bool = False

    def mirrored(self, thresholds: dict[float, float]) -> "Candidate":
        """The candidate whose hits lie below `thresholds`."""
        flipped = {-threshold: weight for threshold, weight in thresholds.items()}
        return Candidate(
            lambda sample: -self.score(sample), -self.pool_scores, flipped, self.region
        )


def tail_thresholds(scores: np.ndarray, weight: float) -> dict[float, float]:
    """Thresholds for a trigger of unknown rate, which share `weight`."""
    cuts = np.quantile(scores, [0.99, 0.97, 0.9, 0.7])
    return dict.fromkeys(cuts.tolist(), weight / len(cuts))


def is_repeat(hits: np.ndarray, earlier: list[np.ndarray], overlap: float = 0.5) -> bool:
    """Whether `hits` and one of `earlier` have more than `overlap` of their images in common."""
    return any((hits & other).sum() > overlap * (hits | other).sum() for other in earlier)
