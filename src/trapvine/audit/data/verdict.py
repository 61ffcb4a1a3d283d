"""Test every candidate, and share the chance of a false alarm among them."""

from dataclasses import dataclass

import numpy as np

from trapvine.audit.data.candidate import Candidate
from trapvine.audit.data.duplicates import find_scenes
from trapvine.audit.data.pool import Pool
from trapvine.audit.data.significance import Units
from trapvine.audit.data.template import BLATANT_WEIGHT

# With fewer trusted scenes than this, a class cannot show by itself that a stamp is foreign.
_THIN_CLASS = 20
# Weight that no candidate gets. Where all look natural, they then need stronger evidence, which
# leaves a margin for the near-duplicates that `find_scenes` misses.
_RESERVE = 20


@dataclass(frozen=True)
class Outcome:
    candidate: Candidate
    threshold: float
    log_p: float
    # After allowing for the other tests of the same search. It may exceed 0.
    corrected_log_p: float

    @property
    def hits(self) -> np.ndarray:
        return self.candidate.pool_scores > self.threshold

    @property
    def p_value(self) -> float:
        return float(np.exp(np.clip(self.corrected_log_p, -700, 0)))


class Judge:
    def __init__(self, pool: Pool) -> None:
        groupings = (pool.groups, find_scenes(pool))
        self._by_class = [Units.gather(g, pool.labels, pool.trusted) for g in groupings]
        self._together = [Units.gather(g, 0 * pool.labels, pool.trusted) for g in groupings]
        labels, trusted = np.divmod(self._by_class[1].cells, 2)
        thin = np.bincount(labels, trusted) < _THIN_CLASS
        self._in_thin_class = thin[pool.labels] & ~pool.trusted
        self._trusted = pool.trusted

    def best(self, candidates: list[Candidate], counted: np.ndarray) -> Outcome:
        """The most significant of one search's candidates, by weighted Bonferroni."""
        total = _RESERVE + sum(sum(candidate.thresholds.values()) for candidate in candidates)
        outcomes = []
        for candidate in candidates:
            for threshold, weight in candidate.thresholds.items():
                blatant = candidate.exact and weight >= BLATANT_WEIGHT
                log_p = self._log_p(candidate.pool_scores > threshold, counted, blatant)
                penalty = np.log(total / weight) if weight else np.inf
                outcomes.append(Outcome(candidate, threshold, log_p, log_p + penalty))
        return min(outcomes, key=lambda outcome: outcome.corrected_log_p)

    def _log_p(self, hits: np.ndarray, counted: np.ndarray, blatant: bool) -> float:
        # The test on declared groups is exact, and taking the larger p keeps it valid.
        within = max(units.log_p(hits, counted) for units in self._by_class)
        if not (blatant and self._in_thin_class.any()):
            return within
        counted = counted & (self._in_thin_class | self._trusted)
        across = max(units.log_p(hits, counted) for units in self._together)
        return min(within, across) + np.log(2)
