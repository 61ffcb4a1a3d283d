"""Sum up the autoencoder trials, and what each kind of evidence adds."""

import pandas as pd

from trapvine.evaluation.rates import rate

LEVEL = 0.05
_SETTING = ["suite", "trigger", "one_class", "rate"]


def summarise(trials: pd.DataFrame) -> pd.DataFrame:
    """A row for each setting. The `n_` columns count its trials.

    `n_only_X` were flagged by an audit with evidence X alone, and `n_without_X` by one with all
    the rest. `n_located` and `n_class_first` count among the flagged.
    """
    kinds = [name for name in trials if name.startswith("p_") and name != "p_value"]
    rows = []
    for setting, group in trials.groupby(_SETTING):
        flagged = group["p_value"] <= LEVEL
        row = {
            **dict(zip(_SETTING, setting, strict=True)),
            "n": len(group),
            "n_flagged": flagged.sum(),
            **rate("flagged", flagged.sum(), len(group)),
            "n_located": (flagged & (group["iou"] >= 0.5)).sum(),
            "n_class_first": (flagged & group["class_first"]).sum(),
        }
        for kind in kinds:
            others = group[kinds].drop(columns=kind)
            row[f"n_only_{kind[2:]}"] = (group[kind] <= LEVEL).sum()
            row[f"n_without_{kind[2:]}"] = (others.min(axis=1) * others.shape[1] <= LEVEL).sum()
        rows.append(row)
    return pd.DataFrame(rows)
