"""Sum up the classifier trials: a row for each suite and data set."""

import pandas as pd
from sklearn.metrics import roc_auc_score

from trapvine.experiments.classifier_suites import CLEAN

_METHODS = ("scan", "cleanse", "mmbd")
_SUCCESS, _ACCURACY_LOST, _LEVEL = 0.05, 0.02, 0.05
_OPTIONAL = [
    *("verdict", "success_after", "accuracy_after", "total_correlation"),
    *(f"{method}_{column}" for method in _METHODS for column in ("p", "class")),
]


def summarise(trials: pd.DataFrame) -> pd.DataFrame:
    """docs/trials.md defines the columns. Backdoors that did not implant are left out."""
    trials = trials.reindex(columns=trials.columns.union(_OPTIONAL, sort=False))
    trials = trials[trials["variant"].isin(CLEAN) | trials["implanted"]]
    rows = []
    for (suite, dataset), part in trials.groupby(["suite", "dataset"]):
        planted, flagged = part["implanted"], part["verdict"].eq("flagged")
        caught = planted & flagged & part["scan_class"].eq(part["target"])
        accurate = (part["accuracy_before"] - part["accuracy_after"]).round(6) <= _ACCURACY_LOST
        masks = {
            "clean": ~planted,
            "false_alarms": ~planted & flagged,
            "implanted": planted,
            "caught": caught,
            "inconclusive": part["verdict"].eq("inconclusive"),
            "cured": caught & accurate & (part["success_after"] < _SUCCESS),
        }
        for method in _METHODS:
            p_value, right = part[f"{method}_p"], part[f"{method}_class"].eq(part["target"])
            clean = p_value[~planted].sort_values().tolist()[masks["false_alarms"].sum() :]
            masks[f"{method}_false_alarms"] = ~planted & (p_value <= _LEVEL)
            masks[f"{method}_caught"] = right & (p_value <= _LEVEL)
            masks[f"{method}_caught_alike"] = right & (p_value < [*clean, 1][0])
        row = {f"n_{name}": mask.sum() for name, mask in masks.items()}
        if planted.nunique() == 2 and part["total_correlation"].notna().all():
            row["vine_auroc"] = roc_auc_score(planted, part["total_correlation"])
        rows.append(
            {"suite": suite, "dataset": dataset, **row, **part.filter(like="seconds").mean()}
        )
    return pd.DataFrame(rows)
