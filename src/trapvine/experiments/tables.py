"""Read score files into tables, one classifier at a time."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import pandas as pd

from trapvine.core import artifacts
from trapvine.evaluation.checks import CHECK_COLUMNS, CURVE_COLUMNS, check_rows, curve_rows
from trapvine.evaluation.clean import against_guessing
from trapvine.evaluation.detection import CELL, DEFENCE, Row, detection_rows
from trapvine.evaluation.paired import PAIRED_COLUMNS, paired_rows
from trapvine.evaluation.rates import rate
from trapvine.experiments.paper_tables import paper_tables

_RATES = ["detection_rate", "undetected_rate", "robust_accuracy", "fpr"]


def build_tables(
    clean: Sequence[Path],
    attacked: Sequence[Path],
    harmless: Sequence[Path],
    sweeps: Sequence[Path],
    budgets: Mapping[str, Sequence[float]],
) -> dict[str, pd.DataFrame]:
    """`attacked` holds each cell's scores, in folders beside its classifier's `clean` scores."""
    cells = defaultdict(list)
    for path in attacked:
        cells[path.parents[1]].append(path)
    rows: dict[str, list[Row]] = defaultdict(list)
    worst_cases, swept = [], list(map(artifacts.read_table, sweeps))
    for path in clean:
        header, scores = artifacts.read_header(path), artifacts.read_table(path)
        subject, count = {**header["subject"], "kind": header["kind"]}, scores["row"].nunique()
        row = {**subject, "n": count, **against_guessing(scores.drop_duplicates("row"))}
        for name, hits in header["correct"].items():
            row |= rate(name, hits, count)
        rows["classifiers"].append(row)
        rows["detectors"] += [subject | about for about in header["detectors"]]
        if files := cells[path.parent]:
            after = pd.concat(map(artifacts.read_table, files))
            rates, curves, images = detection_rows(
                scores, after, budgets[subject["dataset"]], swept
            )
            rows["detection"] += rates
            rows["roc"] += curves
            worst_cases.append(images[images["threat_model"] == "offline"])
    for sweep in swept:
        rows["curves"] += curve_rows(sweep)
        rows["checks"] += check_rows(sweep)
    classifiers = pd.DataFrame(rows["classifiers"])
    detectors = pd.DataFrame(rows["detectors"]).astype({"fitted_on": "string"})

    def described(table: list[Row]) -> pd.DataFrame:
        return pd.DataFrame(table).merge(
            detectors[[*DEFENCE, "kind", "fitted_on"]], "left", DEFENCE
        )

    detection = described(rows["detection"]).astype({"n_changed": "Int64"})
    leading = [*DEFENCE, *CELL, "n", *(name + end for name in _RATES for end in ("", "_lo", "_hi"))]
    detection = detection[[*leading, *detection.columns.difference(leading)]]
    changes = described([row for path in harmless for row in _harmless_rows(path)])
    return {
        "detection": detection,
        "roc": pd.DataFrame(rows["roc"], columns=[*DEFENCE, *CELL, "fpr", "detection_rate"]),
        "classifiers": classifiers,
        "detectors": detectors,
        "harmless": changes,
        "paired": pd.DataFrame(paired_rows(pd.concat(worst_cases)), columns=PAIRED_COLUMNS),
        "curves": pd.DataFrame(rows["curves"], columns=CURVE_COLUMNS),
        "checks": pd.DataFrame(rows["checks"], columns=CHECK_COLUMNS),
        **paper_tables(classifiers, detection, changes),
    }


def _harmless_rows(path: Path) -> Iterator[Row]:
    keys, scores = [*DEFENCE, "change", "amount"], artifacts.read_table(path)
    scores["wrong"] = scores["prediction"] != scores["label"]
    usual_error = scores["wrong"][scores["change"] == "none"].mean()
    for key, group in scores.groupby(keys, sort=False):
        yield {
            **dict(zip(keys, key, strict=True)),
            "n": len(group),
            **rate("fpr", group["flagged"].sum(), len(group)),
            **rate("error", group["wrong"].sum(), len(group)),
            "excess_error": group["wrong"].mean() - usual_error,
        }
