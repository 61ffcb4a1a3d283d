"""One row for each variant of the data set audit's trials."""

import pandas as pd

from trapvine.audit.dataset.audit import SHARES
from trapvine.evaluation.rates import rate
from trapvine.experiments.data_runs import LEVEL

_KEYS = ["suite", "dataset", "variant", "poison_rate"]


def summarise(cases: pd.DataFrame) -> pd.DataFrame:
    """The flagged share, the mean of every figure, and what each kind of evidence does.

    `alone_<kind>` counts the cases that it flags by itself at the full level, and
    `needs_<kind>` those that would go unflagged without it.
    """
    p_values = cases[[f"p_{kind}" for kind in SHARES]].set_axis(list(SHARES), axis=1)
    decisive = p_values / pd.Series(SHARES) <= LEVEL
    needed = decisive.mul(decisive.sum(axis=1) == 1, axis=0)
    counts = pd.concat(
        [(p_values <= LEVEL).add_prefix("alone_"), needed.add_prefix("needs_")], axis=1
    )
    figures = cases.drop(columns=[*_KEYS, "seed", "flagged"]).filter(regex="^(?!p_)")
    rows = []
    for keys, part in cases.groupby(_KEYS, sort=False):
        rows.append(
            {
                **dict(zip(_KEYS, keys, strict=True)),
                "cases": len(part),
                **rate("flagged", int(part["flagged"].sum()), len(part)),
                **figures.loc[part.index].mean(),
                **part[["auroc", "iou"]].min().add_prefix("lowest_"),
                **counts.loc[part.index].sum(),
            }
        )
    return pd.DataFrame(rows)
