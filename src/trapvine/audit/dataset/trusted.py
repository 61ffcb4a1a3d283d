"""What trusted images add to a scan that did not know which they were."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from trapvine.audit.dataset.candidate import Certainty
from trapvine.audit.dataset.hypothesis import FIXED, MISLABELLED
from trapvine.audit.dataset.images import UNLABELLED
from trapvine.audit.dataset.scan import Pattern, Scan
from trapvine.audit.dataset.significance import Units

# Near-duplicates make a difference look surer than it is, so this many standard errors are asked.
_DIFFERENT_STYLE = 6


@dataclass(frozen=True)
class Comparison:
    p_value: float
    # For each pattern of the scan, its certainty in the light of the trusted images.
    certainties: list[Certainty]
    # Whether the sets differ in brightness, sharpness or compression.
    pipelines_differ: bool
    # Trusted images that bear a trigger with a wrong label.
    poisoned: int


def compare(scan: Scan, labels: np.ndarray, trusted: np.ndarray, level: float) -> Comparison:
    """`trusted` marks images of the pool. A p-value of at most `level` proves a pattern."""
    known = labels != UNLABELLED
    # The classes are the strata, so their balance may differ, unless one set has no labels.
    strata = labels + 1 if known[trusted].any() and known[~trusted].any() else 0 * labels
    units, hits = Units.gather(scan.groups, strata, trusted), [p.scores > 1 for p in scan.patterns]
    carriers = np.any([h & (p.certainty > 0) for h, p in zip(hits, scan.patterns, strict=True)], 0)
    differ = _styles_differ(scan.style[~carriers], strata[~carriers], trusted[~carriers])
    # Bonferroni's correction, with most of the level for the patterns that look most like triggers.
    weights = np.array([4.0**pattern.certainty for pattern in scan.patterns])
    p_values, certainties, poisoned = [1.0], [], np.zeros_like(trusted)
    for pattern, hit, weight in zip(scan.patterns, hits, weights / weights.sum(), strict=True):
        certainty, expected = pattern.certainty, _expected_hits(hit, strata, trusted)
        shared = (hit & trusted).sum() >= max(2, expected / 2)
        if pattern.reason == MISLABELLED:
            poisoned |= hit & trusted & shared
        elif shared:
            certainty = Certainty.NONE
        if _is_testable(pattern, differ) and certainty:
            p_values.append(np.exp(units.log_p(hit)) / weight)
            certainty = Certainty.HIGH if p_values[-1] <= level else certainty
        certainties.append(certainty)
    return Comparison(float(min(p_values)), certainties, differ, int(poisoned.sum()))


def _is_testable(pattern: Pattern, pipelines_differ: bool) -> bool:
    """Another pipeline can explain any pattern but a fixed one, or one with wrong labels."""
    sure = pattern.reason in (FIXED, MISLABELLED) and pattern.certainty >= Certainty.MEDIUM
    return sure or not pipelines_differ


def _expected_hits(hit: np.ndarray, strata: np.ndarray, trusted: np.ndarray) -> float:
    sizes, hits, drawn = (np.bincount(strata, weights) for weights in (None, hit, trusted))
    return float((hits * drawn / sizes.clip(1)).sum())


def _styles_differ(style: np.ndarray, strata: np.ndarray, trusted: np.ndarray) -> bool:
    within = style - pd.DataFrame(style).groupby(strata).transform("mean").to_numpy()
    side = trusted - pd.Series(trusted).groupby(strata).transform("mean").to_numpy()
    errors = side @ within / (np.sqrt(side @ side) * within.std(0) + 1e-6)
    return bool(np.abs(errors).max() > _DIFFERENT_STYLE)
