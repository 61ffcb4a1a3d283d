"""The report's section that sets our figures beside the TMM paper's."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.ticker import PercentFormatter

from trapvine.config.registry import UNDEFENDED
from trapvine.experiments import published
from trapvine.report.drawing import panels
from trapvine.report.parts import Answer, Picture, Row, Section, Table
from trapvine.report.seeds import by_row, over_seeds, pooled_detection, seed_table
from trapvine.report.text import (
    change_text,
    eps_text,
    listed,
    mean_rate,
    percent,
    spread,
    subject_columns,
)

Cells = list[dict[str, Any]]

_QUESTION = "Does the TMM paper reproduce?"
_PREFACE = (
    f"“{published.TMM['title']}” (TMM; {published.TMM['authors']}) reports that a model with a "
    "trap class detects nearly all attacks."
)
_FILTERS = ("trap", "entropy", "probe")
_MORE_FALSE_POSITIVES = 0.02


class _Result(NamedTuple):
    """One of the paper's tables."""

    title: str
    caption: str
    # What a study must have to be compared with it.
    needs: str
    cells: Callable[[pd.DataFrame], Cells]
    # The columns that are compared: ours, and the paper's.
    compared: Mapping[str, str] = {"detection_rate": "paper"}


def paper_section(tables: Mapping[str, pd.DataFrame]) -> Section:
    own = {
        name: rows[rows["dataset"].isin(published.TMM_DATASETS)] for name, rows in tables.items()
    }
    if not own or own["tmm_table1"].empty:
        reason = (
            f"It was not compared, because its figures are for {listed(published.TMM_DATASETS)}, "
            "and tmm.datasets has none of them. The cpu preset runs that comparison."
        )
        return Section(_QUESTION, [Answer(reason)], _PREFACE)
    # The stored table repeats TMM-O beside the baselines, and that is no result of its own.
    own["tmm_table3"] = own["tmm_table3"].dropna(subset="fitted_on")
    outcomes = pd.DataFrame([_outcome(result, own[name]) for name, result in _RESULTS.items()])
    caption = (
        "A figure is matched if the paper's lies within our 95% interval, or ours is better. A "
        "detection rate is not matched if our false positives are surely 2 points higher. Each "
        "seed counts by itself. With few attacked images the intervals are wide and easy to meet."
    )
    shown = outcomes.rename(columns=str.capitalize)[["Result", "Outcome"]].to_dict("records")
    parts: list[Table | Picture] = [
        Table("tmm_outcomes", "What reproduced", caption, shown, outcomes, folded=False)
    ]
    for name, result in _RESULTS.items():
        if len(own[name]):
            parts.append(seed_table(name, result.title, result.caption, own[name], result.cells))
    for dataset, rows in own["tmm_figure5"].groupby("dataset", sort=False):
        parts.append(_filters(str(dataset), rows))
    matched, compared = outcomes["matched"].sum(), outcomes["compared"].sum()
    answer = Answer(
        _verdict(matched, compared) if compared else "None of its figures could be compared.",
        details=_offline_detection(own["tmm_table2"]),
    )
    introduction = (
        "Each cell has our percentage and, after a slash, the paper's. T means targeted. The "
        "paper trains a far larger network for far longer than most studies can."
    )
    return Section(_QUESTION, [answer], _PREFACE, introduction, parts=parts)


def _outcome(result: _Result, rows: pd.DataFrame) -> dict[str, Any]:
    matches = []
    for ours, paper in result.compared.items():
        if ours in rows:
            matches += [
                _matches(row, ours, paper)
                for row in rows.dropna(subset=[ours, paper]).to_dict("records")
            ]
    matched, compared = sum(matches), len(matches)
    outcome = _verdict(matched, compared) if compared else f"Not compared: it needs {result.needs}."
    return {"result": result.title, "matched": matched, "compared": compared, "outcome": outcome}


def _matches(row: Row, ours: str, paper: str) -> bool:
    if ours == "fpr":
        return row["fpr_lo"] <= row[paper]
    # Detection that is bought with many more false positives is another result.
    overspent = (
        ours == "detection_rate" and row["fpr_lo"] > row["paper_fpr"] + _MORE_FALSE_POSITIVES
    )
    return row[f"{ours}_hi"] >= row[paper] and not overspent


def _verdict(matched: int, compared: int) -> str:
    word = "Reproduced" if matched == compared else "Partly reproduced"
    return f"{word if matched else 'Not reproduced'}: {matched} of {compared} figures are matched."


def _offline_detection(table: pd.DataFrame) -> list[str]:
    """The paper gives no counts, so only the mean of its columns can be set beside ours."""
    compared = table[table["kind"] == "trap"].dropna(subset=["paper", "detection_rate"])
    sentences = []
    for (dataset, detector), rows in compared.groupby(["dataset", "detector"], sort=False):
        by_seed = rows.groupby("seed")["detection_rate"].mean()
        mean = mean_rate({"rate": by_seed.mean(), "rate_sd": by_seed.std()}, "rate")
        sentences.append(
            f"{dataset}: {detector} detects {pooled_detection(rows)} of the changed images. The "
            f"unweighted mean of {_columns(rows).nunique()} of the paper's ten attack columns is "
            f"{mean} here, at {percent(rows['fpr'].mean())} false positives, and "
            f"{percent(rows['paper'].mean())} there, at {percent(rows['paper_fpr'].mean())}."
        )
    return sentences


def _cell(row: Row, name: str, paper: str) -> str:
    if pd.isna(row.get(name)):
        return ""
    printed = f" / {100 * row[paper]:.1f}" if pd.notna(row.get(paper)) else ""
    return f"{100 * row[name]:.1f}{printed}\n{spread(row, name)}".strip()


def _columns(rows: pd.DataFrame) -> pd.Series:
    return rows["attack"] + np.where(rows["mode"] == "targeted", " T", "")


def _accuracies(row: Row) -> dict[str, Any]:
    return subject_columns(row) | {
        "Accuracy": _cell(row, "accuracy", "paper_accuracy"),
        "Trigger accuracy": _cell(row, "trigger_accuracy", "paper_trigger_accuracy"),
        "Probe accuracy": _cell(row, "probe_accuracy", ""),
    }


def _wide(table: pd.DataFrame, columns: list[str], rate: str, paper: str) -> Cells:
    lines: dict[tuple[Any, ...], dict[str, Any]] = {}
    for row, column in zip(table.to_dict("records"), columns, strict=True):
        line = lines.setdefault(tuple(subject_columns(row).values()), subject_columns(row))
        if rate == "detection_rate":
            line["False positives"] = _cell(row, "fpr", "paper_fpr")
        line[column] = _cell(row, rate, paper)
    return list(lines.values())


def _detections(table: pd.DataFrame) -> Cells:
    budgets = [
        "" if published.has_papers_eps(eps) else f", {eps_text(eps)}" for eps in table["eps"]
    ]
    return _wide(table, list(_columns(table) + budgets), "detection_rate", "paper")


def _changes(table: pd.DataFrame) -> Cells:
    flagged = table[table["detector"] != UNDEFENDED]
    errors = table.assign(detector="(excess error)")
    lines = [
        line
        for rows, rate in ((flagged, "fpr"), (errors, "excess_error"))
        for line in _wide(
            rows, list(map(change_text, rows.to_dict("records"))), rate, f"paper_{rate}"
        )
    ]
    return sorted(lines, key=lambda line: (line["Data set"], line["Model"]))


def _filters(dataset: str, rows: pd.DataFrame) -> Picture:
    first = rows.iloc[0]
    rows = over_seeds(
        rows[(rows["model"] == first["model"]) & (rows["detector"] == first["detector"])]
    )
    rows = rows[~_columns(rows).duplicated()]
    budgets = "".join(f" at eps {eps_text(eps)}" for eps in rows["eps"].dropna()[:1])
    figure, ((axes,),) = panels(1, 1, 2.3 + 0.65 * len(rows), 2)
    places = np.arange(len(rows))
    for number, name in enumerate(_FILTERS):
        axes.bar(places + 0.27 * (number - 1), rows[f"flagged_by_{name}"], 0.27, label=name)
    axes.set_xticks(places, _columns(rows))
    axes.set(ylabel="Flagged", ylim=(0, 1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    figure.legend(loc="outside right upper")
    caption = (
        f"What each filter of {first['detector']} flags{budgets}, pooled over seeds. Several can "
        "flag one image. The paper prints no numbers for this figure, so it has no outcome."
    )
    return Picture(f"tmm_figure5-{dataset}", f"Figure 5: the filters on {dataset}", caption, figure)


_AT_ITS_EPS = "one of the paper's six attacks, at eps 4/255"
_RESULTS = {
    "tmm_table1": _Result(
        "Table 1: accuracy",
        "A Trapdoor model's trigger accuracy is the share that a class's pattern sends to it.",
        "a plain model or a TMM model",
        by_row(_accuracies),
        {"accuracy": "paper_accuracy", "trigger_accuracy": "paper_trigger_accuracy"},
    ),
    "tmm_table2": _Result(
        "Table 2: offline detection",
        "A baseline has one row for each attack that it was fitted on, PGD if it names none. The "
        "paper has one row, probably fitted on each column's own attack.",
        f"tmm-o, trapdoor, mahalanobis or lid against {_AT_ITS_EPS}",
        _detections,
    ),
    "tmm_table3": _Result(
        "Table 3: the baselines on the TMM model",
        "On this model each baseline also flags what lands in the trap.",
        f"mahalanobis or lid on the TMM model of cifar10, against {_AT_ITS_EPS}",
        _detections,
    ),
    "tmm_table4": _Result(
        "Table 4: live detection",
        "An attack is detected at its first flagged query.",
        f"tmm-l or tmm-la against {_AT_ITS_EPS}",
        _detections,
    ),
    "tmm_table5": _Result(
        "Table 5: clean images flagged after a harmless change",
        "Excess error is the rise in the model's error. Of Mahalanobis and LID, the table takes "
        "mahalanobis-fgsm and lid-fgsm. The paper names no data set; its false positives are those "
        "of CIFAR-10.",
        "one of the paper's detectors on cifar10",
        _changes,
        {"fpr": "paper_fpr"},
    ),
    "tmm_table6": _Result(
        "Table 6: the paper's adaptive attack",
        "TMM faces equation2. The baselines are fitted on PGD and face CW.",
        "tmm-o or tmm-l against equation2 at eps 4/255, or mahalanobis or lid against cw",
        _detections,
    ),
    "tmm_transfer": _Result(
        "Section 4.4: the transfer attack",
        "Detection of PGD that was made on the clean model.",
        "tmm-o on cifar10 against untargeted transfer, at eps 4/255",
        _detections,
    ),
}
