"""The report's section on attacks and detectors."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from trapvine import artifacts
from trapvine.config.registry import UNDEFENDED
from trapvine.evaluation.detection import WORST_CASE
from trapvine.report import published
from trapvine.report.detection_figures import at_eps, dataset_pictures
from trapvine.report.parts import (
    Picture,
    Section,
    Table,
    eps_text,
    percent,
    table_of,
    whole,
    with_interval,
)

Row = Mapping[Any, Any]
_SUBJECT = ["dataset", "model", "seed"]


def detection_section(
    detection: Path,
    classifiers: Path,
    roc: Path,
    datasets: Sequence[Path],
    attacks: Sequence[Path],
    adaptive: Sequence[str],
) -> Section:
    rates, models, curves = map(artifacts.read_table, (detection, classifiers, roc))
    models["has_trap"] = pd.notna(models.get("trigger_accuracy"))
    joined = rates.merge(models[[*_SUBJECT, "accuracy", "has_trap"]], on=_SUBJECT)
    worst = joined["attack"] == WORST_CASE
    parts: list[Table | Picture] = [
        Table(
            "worst_case",
            "Worst case",
            "An image is lost if any attack within eps gets a wrong class past the detector. "
            "Brackets hold 95% intervals.",
            table_of([_rate_row(row) for row in joined[worst].to_dict("records")]).drop(
                columns=["Attack", "Mode"]
            ),
            rates[worst].dropna(axis=1, how="all"),
        ),
        Table(
            "classifiers",
            "Classifiers",
            "Trigger accuracy is the share of test images that a trigger drawn as in training "
            "sends to the trap class. The probe is the faintest trigger, at the fixed spot.",
            table_of([_classifier_row(row) for row in models.to_dict("records")]),
            models,
        ),
    ]
    first_seed = joined[joined["seed"] == joined["seed"].iloc[0]]
    for folder in datasets:
        parts += dataset_pictures(folder, first_seed, curves, attacks)
    parts.append(
        Table(
            "detection",
            "Every attack against every detector",
            "Detected is the paper's figure: the flagged share of the attacked images whose "
            "prediction changed. The paper's own is beside it, where it printed one for that cell.",
            table_of([_rate_row(row) for row in joined[~worst].to_dict("records")]).drop(
                columns="False positives", errors="ignore"
            ),
            rates,
            folded=len(rates) > 60,
        )
    )
    return Section(
        "Which detector holds?",
        _answers(first_seed, adaptive),
        "Undetected is the rate to watch. Of the test images that are classified correctly and "
        "not flagged, it is the share that an attack turns into a wrong class without a flag. "
        "Offline, the attack is made on a copy of the model and sent once; live, the detector sees "
        "every query. No built-in attack tries to slip past a live detector, and a stronger attack "
        "can only raise the worst case. "
        "Figures show the first seed.",
        parts,
    )


def _answers(rates: pd.DataFrame, adaptive: Sequence[str]) -> list[str]:
    answers = []
    for dataset, own in rates.groupby("dataset", sort=False):
        eps = own["eps"][own["attack"] == WORST_CASE].iloc[0]
        for _, rows in at_eps(own, eps).groupby(["model", "detector"], sort=False):
            answers.append(f"{dataset}, eps {eps_text(eps)}: {_verdict(rows, adaptive)}")
    if not adaptive:
        answers.append(
            "None of these attacks knew about the detector, so every rate flatters it. "
            "Add margin to tmm.attacks."
        )
    return answers


def _verdict(rows: pd.DataFrame, adaptive: Sequence[str]) -> str:
    worst = rows[rows["attack"] == WORST_CASE].set_index("threat_model")
    row = worst.loc["offline"]
    detector, lost = row["detector"], row["undetected_rate"]
    model = f"{row['model']} model, {percent(row['accuracy'])} accurate"
    if pd.isna(lost):
        return f"no attacked image was both correct and unflagged by {detector} ({model})."
    if detector == UNDEFENDED:
        return f"with no detector, {lost:.0%} of images are fooled ({model})."
    verdict = f"{detector} misses {lost:.0%} in the worst case"
    if "live" in worst.index:
        verdict += f", or {worst['undetected_rate']['live']:.0%} if it sees every query"
    # The paper counts a live detector's rate with every query seen.
    unaware = rows[~rows["attack"].isin(adaptive) & (rows["threat_model"] == worst.index[-1])]
    if pd.notna(detected := unaware["detection_rate"].mean()):
        verdict += f". It detects {detected:.0%} of attacks that ignore it"
    return f"{verdict} ({percent(row['fpr'])} false positives; {model})."


def _subject(row: Row) -> dict[str, Any]:
    return {"Data set": row["dataset"], "Model": row["model"], "Seed": row["seed"]}


def _classifier_row(row: Row) -> dict[str, Any]:
    shown = _subject(row) | {
        "Test images": whole(row["n"]),
        "Accuracy": with_interval(row, "accuracy"),
        "Trigger accuracy": with_interval(row, "trigger_accuracy"),
        "Probe accuracy": with_interval(row, "probe_accuracy"),
    }
    if row["dataset"] in published.ACCURACY:
        clean, trapped, trigger = published.ACCURACY[row["dataset"]]
        shown["Paper: accuracy, trigger"] = (
            f"{trapped}%, {trigger}%" if row["has_trap"] else f"{clean}%"
        )
    return shown


def _rate_row(row: Row) -> dict[str, Any]:
    cell = ("dataset", "detector", "has_trap", "attack", "mode", "eps", "threat_model")
    defended = row["detector"] != UNDEFENDED
    return _subject(row) | {
        "Detector": row["detector"],
        "Attack": row["attack"],
        "Mode": row["mode"],
        "eps": eps_text(row["eps"]),
        "Threat": row["threat_model"],
        "Undetected": _with_count(row, "undetected_rate", "n_eligible"),
        "Detected": _with_count(row, "detection_rate", "n_changed") if defended else "",
        "Paper": percent(published.published_detection(*(row[name] for name in cell))),
        "False positives": _with_count(row, "fpr", "n_clean") if defended else "",
    }


def _with_count(row: Row, name: str, count: str) -> str:
    return "" if pd.isna(row[name]) else f"{with_interval(row, name)} of {whole(row[count])}"
