"""Compare `hardened`'s worst case with each other defence's, on the images that both faced."""

from collections.abc import Iterator

import pandas as pd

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
                    names = dataset, model, seed, detector, other_model, other, eps
                    yield dict(zip(PAIRED_COLUMNS, names, strict=False)) | difference(ours, theirs)


def difference(ours: pd.DataFrame, theirs: pd.DataFrame) -> Row:
    """By the delta method, since each rate has eligible images of its own."""
    shared = ours.index.intersection(theirs.index)
    (first, first_pull), (second, second_pull) = (
        _rate(rows.loc[shared]) for rows in (ours, theirs)
    )
    gap, reach = first - second, Z_95 * (first_pull - second_pull).sem()
    return {
        "n": len(shared),
        "undetected_rate": first,
        "other_rate": second,
        "difference": gap,
        "difference_lo": gap - reach,
        "difference_hi": gap + reach,
    }


def _rate(images: pd.DataFrame) -> tuple[float, pd.Series]:
    """The rate, and each image's influence on it."""
    eligible = images["eligible"].mean() or float("nan")
    share = images["lost"].mean() / eligible
    return share, (images["lost"] - share * images["eligible"]) / eligible
