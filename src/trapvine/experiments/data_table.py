"""Sum up the data trials: a row for each suite and data set, with held-out attacks apart."""

import pandas as pd

from trapvine.evaluation.rates import rate
from trapvine.experiments.data_suites import HELD_OUT

_KEYS = ["suite", "dataset", "held_out"]
_POISON_REMOVED, _CLEAN_REMOVED, _SUCCESS, _ACCURACY_LOST = 0.95, 0.01, 0.05, 0.01
_OPTIONAL = [
    *("verdict", "right_class", "poison_removed", "clean_removed", "others_removed", "implanted"),
    *("success_after", "accuracy_before", "accuracy_after", "psbd_missed_1"),
]


def summarise(trials: pd.DataFrame) -> pd.DataFrame:
    """docs/trials.md defines the columns. A stage that did not run leaves its counts at 0."""
    trials = trials.reindex(columns=trials.columns.union(_OPTIONAL, sort=False))
    rows = []
    for keys, part in trials.assign(held_out=trials["variant"].isin(HELD_OUT)).groupby(_KEYS):
        flagged, implanted = part["verdict"].eq("flagged"), part["implanted"].eq(True)
        found = flagged & part["right_class"].eq(True) & (part["poison_removed"] >= _POISON_REMOVED)
        caught = found & (part["clean_removed"] <= _CLEAN_REMOVED)
        accurate = (part["accuracy_before"] - part["accuracy_after"]).round(6) <= _ACCURACY_LOST
        # The peers read a trained model, so they can only find a backdoor that it has learnt.
        compared = part[implanted & part["psbd_missed_1"].notna()]
        masks = {
            "flagged": flagged,
            "inconclusive": part["verdict"].eq("inconclusive"),
            "caught": caught,
            "caught_counting_covers": found & (part["others_removed"] <= _CLEAN_REMOVED),
            "trained": part["implanted"].notna(),
            "implanted": implanted,
            "implanted_caught": implanted & caught,
            "retrained": part["success_after"].notna(),
            "cured": (part["success_after"] < _SUCCESS) & accurate,
        }
        rows.append(
            {
                **dict(zip(_KEYS, keys, strict=True)),
                "n": len(part),
                **{f"n_{name}": mask.sum() for name, mask in masks.items()},
                **rate("flagged", flagged.sum(), part["verdict"].count()),
                **part[["poison_removed", "clean_removed"]].mean(),
                "n_compared": len(compared),
                **compared.filter(like="_missed_").mean(),
                **part.filter(like="seconds").mean(),
                **part.filter(like="peak_mb").max(),
            }
        )
    return pd.DataFrame(rows)
