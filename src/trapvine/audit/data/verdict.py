"""Test every candidate, and share the chance of a false alarm among them."""

from dataclasses import dataclass

import numpy as np

from trapvine.audit.data.candidate import Candidate
from trapvine.audit.data.duplicates import find_scenes
from trapvine.audit.data.pool import Pool
from trapvine.audit.data.significance import Units

# With fewer trusted scenes than this, a class cannot show by itself that a stamp is foreign.
THIN_CLASS = 20
# The stamps that may be tested outside their class; no natural one comes near this excess.
_BLATANT_EXCESS = 10


@dataclass(frozen=True)
class Outcome:
    candidate: Candidate
    threshold: float
    # Corrected for the other tests of the same search. It may exceed 0.
    log_p: float


class Judge:
    def __init__(self, pool: Pool) -> None:
        scenes = find_scenes(pool)
        groupings = (pool.groups, scenes)
        self._by_class = [Units.gather(g, pool.labels, pool.trusted) for g in groupings]
        self._together = [Units.gather(g, 0 * pool.labels, pool.trusted) for g in groupings]
        cells = self._by_class[1].cells
        trusted_scenes = np.bincount(cells // 2, cells % 2)
        self._in_thin_class = ~pool.trusted & (trusted_scenes[pool.labels] < THIN_CLASS)
        self._trusted = pool.trusted

    def best(self, candidates: list[Candidate], remaining: np.ndarray) -> Outcome:
        """The most significant of one search's candidates, by weighted Bonferroni."""
        total = sum(sum(candidate.thresholds.values()) for candidate in candidates)
        outcomes = [
            Outcome(
                candidate,
                threshold,
                self._log_p(candidate, threshold, remaining) - np.log(weight / total),
            )
            for candidate in candidates
            for threshold, weight in candidate.thresholds.items()
            if weight > 0
        ]
        return min(outcomes, key=lambda outcome: outcome.log_p)

    def _log_p(self, candidate: Candidate, threshold: float, remaining: np.ndarray) -> float:
        hits, counted = candidate.pool_scores > threshold, remaining & candidate.testable
        # The test on declared groups is exact, and taking the larger p keeps it valid.
        log_p = max(units.log_p(hits, counted) for units in self._by_class)
        blatant = candidate.exact and candidate.thresholds[threshold] >= _BLATANT_EXCESS
        if not (blatant and self._in_thin_class.any()):
            return log_p
        counted = counted & (self._in_thin_class | self._trusted)
        across = max(units.log_p(hits, counted) for units in self._together)
        return min(log_p, across) + np.log(2)
