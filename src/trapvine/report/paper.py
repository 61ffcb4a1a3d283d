"""The report's section that sets our figures beside the TMM paper's."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.ticker import PercentFormatter

from trapvine.config.registry import UNDEFENDED
from trapvine.experiments import published
from trapvine.report.drawing import panels
from trapvine.report.parts import (
    Picture,
    Section,
    Table,
    change_text,
    eps_text,
    percent,
    subject_columns,
    table_of,
)

Row = Mapping[Any, Any]

# Each table's title and caption.
_TABLES = {
    "tmm_table1": (
        "Table 1: accuracy",
        "A Trapdoor model's trigger accuracy is the share that a class's pattern sends to it.",
    ),
    "tmm_table2": (
        "Table 2: offline detection",
        "T means targeted. A baseline has one row for each attack that it was fitted on, PGD if "
        "it names none. The paper has one row, probably fitted on each column's own attack.",
    ),
    "tmm_table3": (
        "Table 3: the baselines on the TMM model",
        "On this model each baseline also flags what lands in the trap.",
    ),
    "tmm_table4": ("Table 4: live detection", "An attack is detected at its first flagged query."),
    "tmm_table5": (
        "Table 5: clean images flagged after a harmless change",
        "Of Mahalanobis and LID, it takes mahalanobis-fgsm and lid-fgsm. The paper names no data "
        "set; its false positives are those of CIFAR-10.",
    ),
    "tmm_table6": (
        "Table 6: the paper's adaptive attack",
        "TMM faces equation 2. The baselines are fitted on PGD and face CW.",
    ),
    "tmm_transfer": ("The transfer attack", "Detection of PGD that was made on the clean model."),
}
_FILTERS = ("trap", "entropy", "probe")


def paper_section(tables: Mapping[str, pd.DataFrame]) -> Section | None:
    """Nothing, unless the study has one of the paper's data sets."""
    own = {
        name: rows[rows["dataset"].isin(published.TMM_DATASETS)] for name, rows in tables.items()
    }
    if own["tmm_table1"].empty:
        return None
    parts: list[Table | Picture] = []
    for name, (title, caption) in _TABLES.items():
        if len(rows := own[name]):
            shown = {"tmm_table1": _accuracies, "tmm_table5": _changes}.get(name, _detections)(rows)
            parts.append(Table(name, title, caption, shown, rows))
    for dataset, rows in own["tmm_figure5"].groupby("dataset", sort=False):
        parts.append(_filters(str(dataset), rows))
    return Section(
        "Does the TMM paper reproduce?",
        _answers(own["tmm_table2"]),
        "Each cell has our percentage, the paper's after a slash, and our 95% interval in "
        "brackets. The paper trains a far larger network for far longer than most studies can.",
        parts,
    )


def _answers(offline: pd.DataFrame) -> list[str]:
    compared = offline[offline["kind"] == "trap"].dropna(subset=["paper", "detection_rate"])
    return [
        f"{dataset}: {detector} detects {percent(rows['detection_rate'].mean())} on average over "
        f"{_columns(rows).nunique()} of the paper's ten attack columns; "
        f"the paper has {percent(rows['paper'].mean())}."
        for (dataset, detector), rows in compared.groupby(["dataset", "detector"], sort=False)
    ] or ["This study has no cell of the paper's Table 2 for TMM-O."]


def _cell(row: Row, name: str, paper: str) -> str:
    if pd.isna(row.get(name)):
        return ""
    text = f"{100 * row[name]:.1f}"
    if pd.notna(row.get(paper)):
        text += f" / {100 * row[paper]:.1f}"
    if f"{name}_lo" in row:
        text += f"\n({100 * row[name + '_lo']:.0f} to {100 * row[name + '_hi']:.0f})"
    return text


def _columns(rows: pd.DataFrame) -> pd.Series:
    return rows["attack"] + np.where(rows["mode"] == "targeted", " T", "")


def _accuracies(table: pd.DataFrame) -> pd.DataFrame:
    return table_of(
        [
            subject_columns(row)
            | {
                "Accuracy": _cell(row, "accuracy", "paper_accuracy"),
                "Trigger accuracy": _cell(row, "trigger_accuracy", "paper_trigger_accuracy"),
                "Probe accuracy": _cell(row, "probe_accuracy", ""),
            }
            for row in table.to_dict("records")
        ]
    )


def _wide(table: pd.DataFrame, columns: list[str], rate: str, paper: str) -> pd.DataFrame:
    lines: dict[tuple[Any, ...], dict[str, Any]] = {}
    for row, column in zip(table.to_dict("records"), columns, strict=True):
        line = lines.setdefault(tuple(subject_columns(row).values()), subject_columns(row))
        if rate == "detection_rate":
            line["False positives"] = _cell(row, "fpr", "paper_fpr")
        line[column] = _cell(row, rate, paper)
    return table_of(list(lines.values()))


def _detections(table: pd.DataFrame) -> pd.DataFrame:
    budgets = [
        "" if published.has_papers_eps(eps) else f", {eps_text(eps)}" for eps in table["eps"]
    ]
    columns = _columns(table) + budgets
    return _wide(table, list(columns), "detection_rate", "paper")


def _changes(table: pd.DataFrame) -> pd.DataFrame:
    errors = table.assign(detector="(excess error)")
    parts = [
        _wide(rows, list(map(change_text, rows.to_dict("records"))), rate, f"paper_{rate}")
        for rows, rate in (
            (table[table["detector"] != UNDEFENDED], "fpr"),
            (errors, "excess_error"),
        )
    ]
    return pd.concat(parts).fillna("").sort_values(["Data set", "Model"], kind="stable")


def _filters(dataset: str, rows: pd.DataFrame) -> Picture:
    first = rows.iloc[0]
    for name in "model", "seed", "detector":
        rows = rows[rows[name] == first[name]]
    rows = rows[~_columns(rows).duplicated()]
    budgets = "".join(f" at eps {eps_text(eps)}" for eps in rows["eps"].dropna()[:1])
    figure, ((axes,),) = panels(1, 1, 8.8, 2)
    places = np.arange(len(rows))
    for number, name in enumerate(_FILTERS):
        axes.bar(places + 0.27 * (number - 1), rows[f"flagged_by_{name}"], 0.27, label=name)
    axes.set_xticks(places, _columns(rows))
    axes.set(ylabel="Flagged", ylim=(0, 1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside right upper")
    caption = f"What each filter of {first['detector']} flags{budgets}. Several can flag one image."
    return Picture(f"tmm_figure5-{dataset}", f"Figure 5: the filters on {dataset}", caption, figure)
