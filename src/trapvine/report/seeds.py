"""Sum up repeats: the mean and spread over seeds, and rates pooled over attacks."""

from collections.abc import Callable
from typing import Any

import pandas as pd

from trapvine.report.parts import Row, Table

# The columns that, with the seed, identify a row of any table.
_KEYS = [
    *("dataset", "model", "detector", "other_model", "other_detector", "condition"),
    *("attack", "mode", "eps", "threat_model", "change", "amount", "poison"),
]


def over_seeds(table: pd.DataFrame) -> pd.DataFrame:
    """One row for all seeds. Each number is a mean, with `_sd`, `_min` and `_max` beside it.

    Text that differs between seeds becomes null. A table of one seed is returned as it is.
    """
    if table["seed"].nunique() < 2:
        return table.assign(n_seeds=1)
    # The latent table's `change` is a measure, and has no `amount`.
    keys = [name for name in _KEYS if name in table and (name != "change" or "amount" in table)]
    table = table.drop(columns=["seed", *table.filter(regex="_(lo|hi)$")])
    numbers = table.select_dtypes("number").columns.difference(keys, sort=False)
    texts = table.columns.difference([*keys, *numbers], sort=False)
    table = table.astype(dict.fromkeys(numbers, float))
    groups = table.groupby(keys, sort=False, dropna=False)
    means = groups[numbers].mean()
    if "n_changed" in table:
        # One seed may have 1 changed image and another 100, so these rates pool their counts.
        shares = table.filter(regex="^(detection_rate|flagged_by_.*)$").columns
        hits = table.assign(**{name: table[name] * table["n_changed"] for name in shares})
        totals = hits.groupby(keys, sort=False, dropna=False)[[*shares, "n_changed"]].sum(
            min_count=1
        )
        means[shares] = totals[shares].div(totals["n_changed"], axis=0).to_numpy()
    columns = [
        groups.size().rename("n_seeds"),
        groups[texts].first().where(groups[texts].nunique() == 1),
        means,
        groups[numbers].std().add_suffix("_sd"),
        groups[numbers].min().add_suffix("_min"),
        groups[numbers].max().add_suffix("_max"),
    ]
    return pd.concat(columns, axis=1).reset_index()


def seed_table(
    name: str,
    title: str,
    caption: str,
    values: pd.DataFrame,
    cells: Callable[[pd.DataFrame], list[dict[str, Any]]],
    folded: bool = True,
) -> Table:
    """A table whose text `cells` makes from the means over seeds."""
    means, count = over_seeds(values), values["seed"].nunique()
    if count > 1:
        caption += f" Cells give the mean ± the standard deviation of {count} seeds."
    elif any(column.endswith("_lo") for column in values):
        caption += " Brackets hold 95% intervals."
    return Table(name, title, caption, cells(means), values, means if count > 1 else None, folded)


def by_row(
    cells: Callable[[Row], dict[str, Any]],
) -> Callable[[pd.DataFrame], list[dict[str, Any]]]:
    return lambda table: list(map(cells, table.to_dict("records")))


def pooled_detection(rows: pd.DataFrame) -> str:
    """For example `97.0% (32 of 33)`: the flagged share of all the rows' changed images."""
    changed = rows["n_changed"].astype(float)
    flagged, count = round((rows["detection_rate"] * changed).sum()), round(changed.sum())
    return f"{flagged / count:.1%} ({flagged:,} of {count:,})" if count else ""
