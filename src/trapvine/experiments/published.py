"""Look up the figures that the two papers print, which published.yaml holds."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

FILE = Path(__file__).with_suffix(".yaml")
_PAPERS = yaml.safe_load(FILE.read_text("utf-8"))
VCAE, TMM = _PAPERS["vcae"], _PAPERS["tmm"]
TMM_DATASETS = list(TMM["accuracy"])
TMM_EPS = 4 / 255

# The functions below take a row of our tables, and give the TMM paper's percentage for it, or NaN.
Row = Mapping[Any, Any]


def has_papers_eps(eps: float) -> bool:
    return math.isnan(eps) or math.isclose(eps, TMM_EPS)


def accuracy(row: Row) -> float:
    return _printed("accuracy", row, row["kind"])


def trigger_accuracy(row: Row) -> float:
    return _printed("trigger_accuracy", row, row["kind"])


def false_positives(row: Row) -> float:
    return _printed("false_positives", row, _method(row))


def detection(row: Row) -> float:
    method, attack = _method(row), [row["attack"], row["mode"]]
    if not has_papers_eps(row["eps"]):
        return math.nan
    if attack == ["transfer", "untargeted"]:
        return _printed("transfer_detection", row, method)
    is_baseline = not method.startswith("tmm-")
    table = "detection_on_tmm_model" if is_baseline and row["kind"] == "trap" else "detection"
    return _in_column(_printed(table, row, method), TMM["attacks"], attack)


def adaptive_detection(row: Row) -> float:
    figure = _printed("adaptive_detection", row, _method(row))
    return figure if has_papers_eps(row["eps"]) else math.nan


def flagged_after_change(row: Row) -> float:
    figures = _printed("flagged_after_change", row, _method(row))
    return _in_column(figures, TMM["changes"], [row["change"], row["amount"]])


def excess_error(row: Row) -> float:
    figures = _printed("excess_error", row, row["kind"])
    return _in_column(figures, TMM["changes"], [row["change"], row["amount"]])


def _printed(table: str, row: Row, key: str) -> Any:
    return TMM[table].get(row["dataset"], {}).get(key, math.nan)


def _in_column(figures: Any, columns: list[Any], column: Any) -> float:
    printed = isinstance(figures, list) and column in columns
    return figures[columns.index(column)] if printed else math.nan


def _method(row: Row) -> str:
    """`tmm-o-paper` and `lid-fgsm` are the paper's TMM-O and LID."""
    return row["detector"].removesuffix("-paper").removesuffix(f"-{row['fitted_on']}")
