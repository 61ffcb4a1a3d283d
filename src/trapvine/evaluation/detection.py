"""The detection table and its ROC curves, from stored per-image scores."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from trapvine.evaluation.clean import false_positives
from trapvine.evaluation.rates import rate

WORST_CASE = "worst_case"
DEFENCE = ["dataset", "model", "seed", "detector"]
CELL = ["attack", "mode", "eps", "threat_model"]
ROC_FPRS = np.concatenate([np.arange(0, 0.1, 0.005), np.linspace(0.1, 1, 19)])
_ROUNDING = 1e-6

Row = dict[str, Any]


def detection_rows(
    clean: pd.DataFrame,
    attacked: pd.DataFrame,
    budgets: Sequence[float],
    sweeps: Sequence[pd.DataFrame] = (),
) -> tuple[list[Row], list[Row], pd.DataFrame]:
    """For one classifier: the detection and ROC tables' rows, and each image's worst case.

    `sweeps` hold further attacks, whose successes against a defence count in its worst case.
    """
    rates, curves, images = [], [], []
    for key, scores in attacked.groupby(DEFENCE, sort=False):
        defence = dict(zip(DEFENCE, key, strict=True))
        before = clean[clean["detector"] == defence["detector"]].set_index("row")
        shared = false_positives(before)
        outcomes = _outcomes(before, scores)
        for cell_key, cell in outcomes.groupby(CELL, sort=False, dropna=False):
            names = defence | dict(zip(CELL, cell_key, strict=True))
            changed = cell[cell["changed"]]
            rates.append(names | _cell_rates(cell, changed, before["score"]) | shared)
            if len(changed):
                curves.append(names | _roc(before["score"], changed["score"]))
        swept = next((each for each in sweeps if [*key] in each[DEFENCE][:1].values.tolist()), None)
        for worst in _worst_cases(outcomes, budgets, swept):
            rates.append(defence | _worst_rates(worst) | shared)
            images.append(worst.assign(**defence))
    return rates, curves, pd.concat(images)


def is_eligible(clean: pd.DataFrame, labels: Any) -> pd.Series:
    return (clean["prediction"] == labels) & ~clean["flagged"]


def has_evaded(attacked: pd.DataFrame, labels: Any) -> pd.Series:
    return (attacked["prediction"] != labels) & ~attacked["flagged"] & ~attacked["trapped"]


def _outcomes(before: pd.DataFrame, scores: pd.DataFrame) -> pd.DataFrame:
    """One row for each cell and image. Over a random detector's draws, success is a share."""
    scores = scores.reset_index(drop=True)
    clean = before.loc[scores["row"]].reset_index()
    eligible = is_eligible(clean, clean["label"])
    evaded = eligible & has_evaded(scores, clean["label"])
    on_target = (scores["mode"] == "untargeted") | (scores["prediction"] == scores["target"])
    draws = scores.assign(
        changed=(scores["prediction"] != clean["prediction"]) | scores["trapped"],
        eligible=eligible,
        evaded=evaded,
        undetected=evaded & on_target,
    )
    shares = draws.groupby([*CELL, "row"], dropna=False)[["evaded", "undetected"]].transform("mean")
    return draws.assign(**shares).drop_duplicates([*CELL, "row"])


def _cell_rates(cell: pd.DataFrame, changed: pd.DataFrame, clean_scores: pd.Series) -> Row:
    filters = cell.filter(like="margin_").dropna(axis=1, how="all")
    return {
        "n": len(cell),
        "n_changed": len(changed),
        "n_eligible": int(cell["eligible"].sum()),
        **rate("detection_rate", changed["flagged"].sum(), len(changed)),
        **rate("undetected_rate", cell["undetected"].sum(), cell["eligible"].sum()),
        **rate("robust_accuracy", cell["eligible"].sum() - cell["evaded"].sum(), len(cell)),
        "auroc": auroc(clean_scores.to_numpy(), changed["score"].to_numpy()),
        **{
            name.replace("margin_", "flagged_by_", 1): (changed[name] > 0).mean()
            for name in filters
        },
        **{f"mean_{name}": cell[name].mean() for name in ("linf", "l2", "queries")},
    }


def _worst_cases(
    outcomes: pd.DataFrame, budgets: Sequence[float], swept: pd.DataFrame | None
) -> Iterator[pd.DataFrame]:
    """An image is lost if any attack, in any mode, got a wrong class past the detector."""
    for threat_model, scores in outcomes.groupby("threat_model", sort=False):
        for eps in budgets:
            lost = scores["evaded"] * (scores["linf"] <= eps + _ROUNDING)
            images = scores.assign(lost=lost).groupby("row")[["eligible", "lost"]].max()
            if swept is not None:
                within = swept[(swept["threat_model"] == threat_model) & (swept["eps"] <= eps)]
                more = within.groupby("row")["lost"].max().reindex(images.index, fill_value=0)
                images["lost"] = np.maximum(images["lost"], more * images["eligible"])
            yield images.reset_index().assign(eps=eps, threat_model=threat_model)


def _worst_rates(images: pd.DataFrame) -> Row:
    return {
        "attack": WORST_CASE,
        "mode": "untargeted",
        **images[["eps", "threat_model"]].iloc[0],
        "n": len(images),
        "n_eligible": int(images["eligible"].sum()),
        **rate("detection_rate", 0, 0),
        **rate("undetected_rate", images["lost"].sum(), images["eligible"].sum()),
        **rate("robust_accuracy", images["eligible"].sum() - images["lost"].sum(), len(images)),
    }


def auroc(negatives: np.ndarray, positives: np.ndarray) -> float:
    """The chance that a positive outscores a negative, with a tie counted as half."""
    if not len(positives):
        return np.nan
    ordered = np.sort(negatives)
    below = np.searchsorted(ordered, positives) + np.searchsorted(ordered, positives, "right")
    return float(below.mean() / (2 * len(negatives)))


def _roc(negatives: pd.Series, positives: pd.Series) -> Row:
    thresholds = np.quantile(negatives, 1 - ROC_FPRS, method="inverted_cdf")
    detected = [(positives > threshold).mean() for threshold in thresholds[:-1]]
    return {"fpr": ROC_FPRS.tolist(), "detection_rate": [*detected, 1.0]}
