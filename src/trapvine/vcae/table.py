"""The VCAE paper's Table I."""

from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

_CONTROLLED = [
    "total_correlation",
    "kl",
    "total_correlation_qmc",
    "kl_qmc",
    "kl_aligned",
    "entropy",
]


def latent_table(rows: Iterable[Mapping[str, Any]]) -> pd.DataFrame:
    """One row for each of the paper's conditions, with the control's numbers beside its own."""
    table, repeat = pd.DataFrame(rows), ["dataset", "seed"]
    by_condition = table.set_index(repeat).groupby("condition")
    control = by_condition.get_group("control")[[*_CONTROLLED, "trigger_brightness"]]
    baseline = by_condition.get_group("baseline")["total_correlation"].rename("baseline")
    table = table[table["condition"] != "control"].join(control.add_prefix("control_"), on=repeat)
    reference = table.join(baseline, on=repeat)["baseline"]
    return table.assign(
        change=table["total_correlation"] / reference - 1,
        control_change=table["control_total_correlation"] / reference - 1,
    )


def shift_table(rows: Iterable[Mapping[str, Any]], latent: pd.DataFrame) -> pd.DataFrame:
    """One row for each compared poison, beside the two clean autoencoders of `latent`."""
    repeat = ["dataset", "seed"]
    names = {
        "total_correlation_qmc": "baseline_total_correlation",
        "control_total_correlation_qmc": "control_total_correlation",
        "control_kl_aligned": "control_kl_aligned",
    }
    clean = latent[latent["condition"] == "baseline"].set_index(repeat)[list(names)]
    return pd.DataFrame(rows).join(clean.rename(columns=names), on=repeat)
