"""Read score files into tables, one classifier at a time."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from trapvine import artifacts
from trapvine.evaluation.detection import CELL, DEFENCE, Row, detection_rows
from trapvine.evaluation.rates import rate

_RATES = ["detection_rate", "undetected_rate", "fpr"]


class Tables(NamedTuple):
    detection: pd.DataFrame
    roc: pd.DataFrame
    classifiers: pd.DataFrame


def build_tables(
    clean: Sequence[Path], attacked: Sequence[Path], budgets: Mapping[str, Sequence[float]]
) -> Tables:
    """`attacked` holds each cell's scores, in folders beside its classifier's `clean` scores."""
    cells = defaultdict(list)
    for path in attacked:
        cells[path.parents[1]].append(path)
    rates: list[Row] = []
    curves: list[Row] = []
    classifiers = []
    for path in clean:
        header, scores = artifacts.read_header(path), artifacts.read_table(path)
        row = {**header["subject"], "n": scores["row"].nunique()}
        for name, hits in header["correct"].items():
            row |= rate(name, hits, row["n"])
        classifiers.append(row)
        after = pd.concat(map(artifacts.read_table, cells[path.parent]))
        own_rates, own_curves = detection_rows(scores, after, budgets[row["dataset"]])
        rates += own_rates
        curves += own_curves
    detection = pd.DataFrame(rates).astype({"n_changed": "Int64"})
    leading = [*DEFENCE, *CELL, "n", *(name + end for name in _RATES for end in ("", "_lo", "_hi"))]
    return Tables(
        detection[[*leading, *detection.columns.difference(leading)]],
        pd.DataFrame(curves, columns=[*DEFENCE, *CELL, "fpr", "detection_rate"]),
        pd.DataFrame(classifiers),
    )
