"""Test every candidate, and share the chance of a false alarm among them."""

from dataclasses import dataclass

import numpy as np

from trapvine.audit.dataset.candidate import Candidate
from trapvine.audit.dataset.duplicates import are_distinct, find_scenes, make_thumbnails
from trapvine.audit.dataset.pool import Pool, in_batches
from trapvine.audit.dataset.significance import Units

# With fewer trusted scenes than this, a class cannot show by itself that a trigger is foreign.
_THIN_CLASS = 20
_LEAST_SPREAD = 1 / 3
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
        self._thumbnails = in_batches(make_thumbnails, pool.images).numpy()
        scenes, self._families = find_scenes(pool, self._thumbnails)
        self._by_group = Units.gather(pool.groups, pool.labels, pool.trusted)
        self._by_scene = Units.gather(scenes, pool.labels, pool.trusted)
        self._across_classes = Units.gather(pool.groups, 0 * pool.labels, pool.trusted)
        labels, trusted = np.divmod(self._by_scene.cells, 2)
        thin = np.bincount(labels, trusted) < _THIN_CLASS
        self._in_thin_class = thin[pool.labels] & ~pool.trusted
        self._trusted = pool.trusted

    def best(self, candidates: list[Candidate], counted: np.ndarray) -> Outcome:
        """The most significant of one search's candidates, by weighted Bonferroni."""
        total = _RESERVE + sum(sum(candidate.thresholds.values()) for candidate in candidates)
        outcomes = []
        for candidate in candidates:
            for threshold, weight in candidate.thresholds.items():
                log_p = self._log_p(candidate.pool_scores > threshold, counted, candidate.blatant)
                penalty = np.log(total / weight) if weight else np.inf
                outcomes.append(Outcome(candidate, threshold, log_p, log_p + penalty))
        return min(outcomes, key=lambda outcome: outcome.corrected_log_p)

    def _log_p(self, hits: np.ndarray, counted: np.ndarray, blatant: bool) -> float:
        exact = self._by_group.log_p(hits, counted)
        if not (blatant and are_distinct(self._thumbnails, hits)):
            # Noise on a copy can pass for a faint trigger, so a copy that is no hit clears its
            # family. Taking the larger of two p-values keeps the exact one's guarantee.
            firm = hits if blatant else ~np.isin(self._families, self._families[~hits])
            return max(exact, self._by_scene.log_p(firm, counted))
        # A trigger lies on many different pictures. A class's own look does not.
        spread = self._thumbnails[hits].var(axis=0).sum() / self._thumbnails.var(axis=0).sum()
        if spread < _LEAST_SPREAD or not self._in_thin_class.any():
            return exact
        counted = counted & (self._in_thin_class | self._trusted)
        return min(exact, self._across_classes.log_p(hits, counted)) + np.log(2)
