"""Compare `hardened`'s worst case with each other defence's, on the images that both faced."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy.special import betaincinv

from trapvine.config.registry import UNDEFENDED
from trapvine.evaluation.detection import DEFENCE, Row
from trapvine.evaluation.rates import Z_95

PAIRED_COLUMNS = [
    *(*DEFENCE, "other_model", "other_detector", "eps", "n", "undetected_rate", "other_rate"),
    *("difference", "difference_lo", "difference_hi"),
]


def paired_rows(images: pd.DataFrame) -> Iterator[Row]:
    """`images` has `eligible` and `lost` for each defence, eps and row, offline."""
    for (dataset, seed, eps), rows in images.groupby(["dataset", "seed", "eps"], sort=False):
        defences = dict(iter(rows.set_index("row").groupby(["model", "detector"], sort=False)))
        for (model, detector), ours in defences.items():
            for (other_model, other), theirs in defences.items():
                if detector == "hardened" and other != UNDEFENDED and theirs is not ours:
                    shared = ours.index.intersection(theirs.index)
                    names = dataset, model, seed, detector, other_model, other, eps, len(shared)
                    outcomes = (
                        side.loc[shared, column].to_numpy(float)
                        for side in (ours, theirs)
                        for column in ("lost", "eligible")
                    )
                    yield dict(zip(PAIRED_COLUMNS, names, strict=False)) | difference(*outcomes)


def difference(
    lost: np.ndarray, eligible: np.ndarray, other_lost: np.ndarray, other_eligible: np.ndarray
) -> Row:
    """The difference of two undetected rates, with a paired 95% interval.

    The interval combines the rates' own, as Newcombe (1998) does, so it stays within [-1, 1].
    """
    first, first_lo, first_hi = _exact_rate(lost.sum(), eligible.sum())
    second, second_lo, second_hi = _exact_rate(other_lost.sum(), other_eligible.sum())
    correlation = _correlation(lost - first * eligible, other_lost - second * other_eligible)

    def combined(one: float, other: float) -> float:
        return math.sqrt(one**2 + other**2 - 2 * correlation * one * other)

    return {
        "undetected_rate": first,
        "other_rate": second,
        "difference": first - second,
        "difference_lo": max(first - second - combined(first - first_lo, second_hi - second), -1),
        "difference_hi": min(first - second + combined(first_hi - first, second - second_lo), 1),
    }


def _exact_rate(hits: float, count: float) -> tuple[float, float, float]:
    """With the Clopper-Pearson interval, since Wilson's covers as little as 84% near 0 and 1."""
    if not count:
        return math.nan, math.nan, math.nan
    low = betaincinv(hits, count - hits + 1, 0.025) if hits else 0.0
    high = betaincinv(hits + 1, count - hits, 0.975) if hits < count else 1.0
    return hits / count, low, high


def _correlation(residuals: np.ndarray, others: np.ndarray) -> float:
    """Of the two rates. An image that is not eligible for one has a residual of 0 there."""
    scale, covariance = math.sqrt((residuals @ residuals) * (others @ others)), residuals @ others
    if not scale > 0:
        return 0.0
    # A continuity correction, or two defences that happen to agree would get an empty interval.
    # With z²/2, no disagreement in n images leaves about the bound for a rate of 0 in n.
    return min(covariance, max(covariance - Z_95**2 / 2, 0)) / scale
