"""The report's section on attacks and detectors."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from trapvine.config.registry import STANDARD_ATTACKS, UNDEFENDED
from trapvine.evaluation.detection import WORST_CASE
from trapvine.report.detection_figures import at_eps, dataset_pictures
from trapvine.report.parts import (
    Picture,
    Section,
    Table,
    change_text,
    eps_text,
    percent,
    subject_columns,
    table_of,
    whole,
    with_interval,
)
from trapvine.report.robustness import failed_checks, robustness_tables

Row = Mapping[Any, Any]
_SUBJECT = ["dataset", "model", "seed"]
# A long list of defences is cut to this many of the best, at the top of the page.
_SUMMED_UP = 4


def detection_section(
    tables: Mapping[str, pd.DataFrame],
    datasets: Sequence[Path],
    attacks: Sequence[Path],
    adaptive: Sequence[str],
) -> Section:
    rates, models = tables["detection"], tables["classifiers"]
    joined = rates.merge(models[[*_SUBJECT, "accuracy"]], on=_SUBJECT)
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
            folded=worst.sum() > 60,
        ),
        *robustness_tables(tables["checks"], tables["paired"]),
        Table(
            "classifiers",
            "Classifiers",
            "Trigger accuracy is the share of test images that a trigger drawn as in training "
            "sends to its class. The probe is the faintest trigger, at the fixed spot.",
            table_of([_classifier_row(row) for row in models.to_dict("records")]),
            models,
        ),
        *_costs(tables["detectors"], tables["harmless"]),
    ]
    first_seed = joined[joined["seed"] == joined["seed"].iloc[0]]
    for folder in datasets:
        parts += dataset_pictures(folder, first_seed, tables["roc"], tables["curves"], attacks)
    parts.append(
        Table(
            "detection",
            "Every attack against every detector",
            "Detected is the paper's figure: the flagged share of the attacked images whose "
            "prediction changed.",
            table_of([_rate_row(row) for row in joined[~worst].to_dict("records")]).drop(
                columns="False positives", errors="ignore"
            ),
            rates,
            folded=len(rates) > 60,
        )
    )
    return Section(
        "Which detector holds?",
        _answers(first_seed, adaptive) + failed_checks(tables["checks"]),
        "Undetected is the rate to watch. Of the test images that are classified correctly and "
        "not flagged, it is the share that an attack turns into a wrong class without a flag. "
        "Offline, the attack is made on a copy of the model and sent once; live, the detector sees "
        "every query. A stronger attack can only raise the worst case. "
        "Figures show the first seed.",
        parts,
    )


def _answers(rates: pd.DataFrame, adaptive: Sequence[str]) -> list[str]:
    answers = []
    for dataset, own in rates.groupby("dataset", sort=False):
        eps = own["eps"][own["attack"] == WORST_CASE].iloc[0]
        defences = [rows for _, rows in at_eps(own, eps).groupby(["model", "detector"], sort=False)]
        heading = f"{dataset}, eps {eps_text(eps)}"
        defences.sort(key=_worst_rate)
        if (more := len(defences) - _SUMMED_UP) > 1:
            defences = defences[:_SUMMED_UP]
        answers += [f"{heading}: {_verdict(rows)}" for rows in defences]
        if more > 1:
            answers.append(f"{heading}: the {more} other defences in the tables do no better.")
    defended = rates[rates["detector"] != UNDEFENDED]
    tested = defended["attack"].isin(adaptive).groupby(defended["detector"], sort=False).any()
    if not tested.all():
        answers.insert(
            0,
            f"No attack followed the gradients of {', '.join(tested.index[~tested])}, so those "
            "rates flatter them. Add margin to tmm.attacks.",
        )
    return answers


def _worst_rate(rows: pd.DataFrame) -> float:
    return rows["undetected_rate"][rows["attack"] == WORST_CASE].fillna(1).max()


def _verdict(rows: pd.DataFrame) -> str:
    worst = rows[rows["attack"] == WORST_CASE].set_index("threat_model")
    row = worst.loc["offline"]
    detector, lost = row["detector"], row["undetected_rate"]
    model = f"{row['model']} model, {percent(row['accuracy'])} accurate"
    if pd.isna(lost):
        return f"no attacked image was both correct and unflagged by {detector} ({model})."
    if detector == UNDEFENDED:
        return f"with no detector, {lost:.0%} of images are fooled ({model})."
    verdict = f"{detector} misses {lost:.0%} in the worst case within eps"
    if "live" in worst.index:
        verdict += f", or {worst['undetected_rate']['live']:.0%} if it sees every query"
    unbounded = rows[rows["eps"].isna() & (rows["threat_model"] == "offline")]
    if (beyond := unbounded["undetected_rate"].max()) > lost:
        verdict += f", and {beyond:.0%} of an attack that ignores eps"
    # The paper counts a live detector's rate with every query seen.
    unaware = rows[
        rows["attack"].isin(STANDARD_ATTACKS) & (rows["threat_model"] == worst.index[-1])
    ]
    if pd.notna(detected := unaware["detection_rate"].mean()):
        verdict += f". It detects {detected:.0%} of attacks that ignore it"
    return f"{verdict} ({percent(row['fpr'])} false positives; {model})."


def _classifier_row(row: Row) -> dict[str, Any]:
    return subject_columns(row) | {
        "Test images": whole(row["n"]),
        "Accuracy": with_interval(row, "accuracy"),
        "Trigger accuracy": with_interval(row, "trigger_accuracy"),
        "Probe accuracy": with_interval(row, "probe_accuracy"),
    }


def _costs(detectors: pd.DataFrame, harmless: pd.DataFrame) -> list[Table]:
    detectors, harmless = (rows[rows["detector"] != UNDEFENDED] for rows in (detectors, harmless))
    if detectors.empty:
        return []
    work = [
        subject_columns(row)
        | {
            "Fitted on": row["fitted_on"],
            "Forward passes": f"{row['passes']:.1f}",
            "Million multiply-adds": f"{row['multiply_adds'] / 1e6:,.1f}",
            "Stored kB": whole(row["state_bytes"] / 1e3),
        }
        for row in detectors.to_dict("records")
    ]
    flagged = []
    for _, group in harmless.groupby([*_SUBJECT, "detector"], sort=False):
        rows = group.to_dict("records")
        names = subject_columns(rows[0]) | {"Images": whole(rows[0]["n"])}
        flagged.append(names | {change_text(row): with_interval(row, "fpr") for row in rows})
    return [
        Table(
            "harmless",
            "False alarms after a harmless change",
            "The share of clean test images flagged. Its CSV also has the model's error.",
            table_of(flagged),
            harmless,
            folded=len(flagged) > 20,
        ),
        Table(
            "detectors",
            "Cost for each image",
            "The work of classifying and judging it, also as a multiple of classifying alone.",
            table_of(work),
            detectors,
            folded=len(work) > 20,
        ),
    ]


def _rate_row(row: Row) -> dict[str, Any]:
    defended = row["detector"] != UNDEFENDED
    return subject_columns(row) | {
        "Attack": row["attack"],
        "Mode": row["mode"],
        "eps": eps_text(row["eps"]),
        "Threat": row["threat_model"],
        "Undetected": _with_count(row, "undetected_rate", "n_eligible"),
        "Detected": _with_count(row, "detection_rate", "n_changed") if defended else "",
        "False positives": _with_count(row, "fpr", "n_clean") if defended else "",
    }


def _with_count(row: Row, name: str, count: str) -> str:
    return "" if pd.isna(row[name]) else f"{with_interval(row, name)} of {whole(row[count])}"
