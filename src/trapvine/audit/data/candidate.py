"""A possible trigger, as every kind of search reports it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Candidate:
    # Scores any uint8 images; those that carry the trigger score high.
    score: Callable[[np.ndarray], np.ndarray]
    pool_scores: np.ndarray
    # Scores above a threshold are hits. Each threshold is tested, and maps to its weight: its
    # claim, against others of the same search, on the chance of a false alarm.
    thresholds: dict[float, float]
    # Where the trigger lies (HW, bool).
    region: np.ndarray
    # Whether hits repeat the pixels of `region` exactly.
    exact: bool = False
    # The pool images that the test may count, where the search used up the others.
    testable: np.ndarray | bool = True


def tail_thresholds(scores: np.ndarray, weight: float) -> dict[float, float]:
    """Thresholds for a trigger of unknown rate, which share `weight`."""
    cuts = np.quantile(scores, [0.99, 0.97, 0.9, 0.7])
    return dict.fromkeys(cuts.tolist(), weight / len(cuts))


def is_repeat(hits: np.ndarray, earlier: list[np.ndarray]) -> bool:
    """Whether most of `hits`, and most of one of `earlier`, are the same images."""
    return any(2 * (hits & other).sum() > (hits | other).sum() for other in earlier)
