"""The report's section on guards: how each detector does against each attack."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from trapvine.config.registry import UNDEFENDED
from trapvine.core import artifacts
from trapvine.evaluation.detection import WORST_CASE
from trapvine.report.checks import checks_table
from trapvine.report.detection_figures import dataset_pictures
from trapvine.report.guards import Study, guard_answer
from trapvine.report.parts import Picture, Row, Section, Table
from trapvine.report.seeds import by_row, seed_table
from trapvine.report.terms import detection_terms, guard_families
from trapvine.report.text import (
    change_text,
    eps_text,
    percent,
    quoted,
    rate_cell,
    spread,
    subject_columns,
    whole,
)

_CLASSIFIER = ["dataset", "model", "seed"]
_ONLY_FOR_SINGLE_ATTACKS = "^(detection_rate|n_changed|auroc|flagged_by_|mean_)"


def detection_section(
    tables: Mapping[str, pd.DataFrame], attacks: Sequence[Path], study: Study
) -> Section:
    rates = _with_classifiers(tables["detection"], tables["classifiers"], study)
    tables = {**tables, "detection": rates}
    answers = []
    pictures: list[Table | Picture] = []
    for dataset in rates["dataset"].unique():
        own = {name: rows[rows["dataset"] == dataset] for name, rows in tables.items()}
        answers.append(guard_answer(dataset, own, study))
        pictures += dataset_pictures(dataset, study.datasets[dataset], own, attacks)
    # The open tables come first.
    parts = sorted([*pictures, *_tables(tables)], key=lambda part: part.folded)
    return Section(
        "Which guard should I deploy?",
        answers,
        "A guard is a classifier with a detector that flags adversarial inputs. An attack may "
        "change each pixel by up to eps, on a scale of 0 to 1. The guard misses an image if an "
        "attack turns its correct class into a wrong one without a flag. The worst case takes all "
        "attacks together, including adaptive ones, which know the detector."
        + guard_families(rates),
        "All figures are from test images, which neither training nor the thresholds saw. Guards "
        "are ranked by robust accuracy, and one is recommended if it misses at most half of the "
        "images against an adaptive attack.",
        detection_terms(rates),
        parts,
    )


def _with_classifiers(rates: pd.DataFrame, models: pd.DataFrame, study: Study) -> pd.DataFrame:
    """Add each row's accuracy, and give its worst class by name."""
    classes = {
        name: artifacts.read_header(folder / "dataset.json")["classes"]
        for name, folder in study.datasets.items()
    }
    names = [classes[name][label] for name, label in rates[["dataset", "worst_class"]].values]
    accuracy = models.filter(regex="^(accuracy|guessing_accuracy|beats_guessing)").columns
    return rates.assign(worst_class=names).merge(models[[*_CLASSIFIER, *accuracy]], on=_CLASSIFIER)


def _tables(tables: Mapping[str, pd.DataFrame]) -> list[Table]:
    rates = tables["detection"]
    worst = rates[rates["attack"] == WORST_CASE]
    worst = worst.drop(columns=worst.filter(regex=_ONLY_FOR_SINGLE_ATTACKS).columns)
    robust = worst["kind"].isin(["hardened", "adversarial"])
    compared = worst[robust.any() & (robust | (worst["detector"] == UNDEFENDED))]
    harmless, costs = (
        rows[rows["detector"] != UNDEFENDED] for rows in (tables["harmless"], tables["detectors"])
    )
    made = [
        seed_table(
            "worst_case",
            "The worst case of each detector",
            "The worst class is the one whose clean images are flagged most often.",
            worst,
            by_row(_worst_case_row),
            folded=False,
        ),
        seed_table(
            "robustness_cost",
            "What robustness costs",
            "Each model's accuracy on clean images, beside the share that goes wrong undetected in "
            "the offline worst case at each eps.",
            compared[compared["threat_model"] == "offline"],
            _budget_rows,
            folded=False,
        ),
        seed_table(
            "detection",
            "Every attack against every detector",
            "Undetected is a share of the correct, unflagged images, and Detected of those whose "
            "class changed.",
            rates,
            lambda means: by_row(_attack_row)(means[means["attack"] != WORST_CASE]),
        ),
        seed_table(
            "harmless",
            "False positives after a harmless change",
            "The share of clean test images flagged after a change of brightness (a factor), "
            "Gaussian blur or noise (a standard deviation), or JPEG compression (a quality).",
            harmless,
            _harmless_rows,
        ),
        seed_table(
            "paired",
            "hardened beside each other defence",
            "Offline worst cases on the images that both faced. The difference is in points; "
            "below 0, hardened misses fewer.",
            tables["paired"],
            by_row(_paired_row),
        ),
        checks_table(tables["checks"]),
        seed_table(
            "classifiers",
            "Accuracy of each model",
            "Guessing always answers the largest class. Trigger and probe accuracy are the shares "
            "of test images that the defence's own trigger and probe send where they should.",
            tables["classifiers"],
            by_row(_classifier_row),
        ),
        seed_table(
            "detectors",
            "Cost for each image",
            "The work of classifying and judging one image, also in forward passes of the model.",
            costs,
            by_row(_cost_row),
        ),
    ]
    return [table for table in made if table.rows]


def _model_note(row: Row) -> dict[str, str]:
    # Null means that the seeds disagree.
    useful = pd.notna(row["beats_guessing"]) and row["beats_guessing"]
    seeds = " in some seeds" if pd.isna(row["beats_guessing"]) else ""
    return {"Warning": "" if useful else f"no better than guessing{seeds}"}


def _worst_case_row(row: Row) -> dict[str, Any]:
    cells = subject_columns(row) | {
        "eps": eps_text(row["eps"]),
        "Threat": row["threat_model"],
        **_model_note(row),
        "Undetected": rate_cell(row, "undetected_rate"),
        "Correct images": whole(row["n_eligible"]),
        "Robust accuracy": rate_cell(row, "robust_accuracy"),
        "Accuracy": rate_cell(row, "accuracy"),
    }
    if row["detector"] == UNDEFENDED:
        return cells
    name = quoted(row["worst_class"]) if pd.notna(row["worst_class"]) else "varies"
    return cells | {
        "False positives": rate_cell(row, "fpr"),
        "In the worst class": rate_cell(row, "worst_class_fpr"),
        "Worst class": f"{name}\n{whole(row['n_worst_class'])} images",
    }


def _budget_rows(worst: pd.DataFrame) -> list[dict[str, Any]]:
    shown = []
    for _, own in worst.groupby(["dataset", "model", "detector"], sort=False):
        rows = own.sort_values("eps").to_dict("records")
        lost = {f"At {eps_text(row['eps'])}": rate_cell(row, "undetected_rate") for row in rows}
        clean = {"Accuracy": rate_cell(rows[0], "accuracy"), "Attacked images": whole(rows[0]["n"])}
        shown.append(subject_columns(rows[0]) | clean | lost)
    return shown


def _attack_row(row: Row) -> dict[str, Any]:
    defended = row["detector"] != UNDEFENDED
    return subject_columns(row) | {
        "Attack": row["attack"],
        "Mode": row["mode"],
        "eps": eps_text(row["eps"]),
        "Threat": row["threat_model"],
        **_model_note(row),
        "Undetected": rate_cell(row, "undetected_rate"),
        "Correct images": whole(row["n_eligible"]),
        "Detected": rate_cell(row, "detection_rate") if defended else "",
        "Changed images": whole(row["n_changed"]) if defended else "",
    }


def _harmless_rows(harmless: pd.DataFrame) -> list[dict[str, Any]]:
    shown = []
    for _, own in harmless.groupby(["dataset", "model", "detector"], sort=False):
        rows = own.to_dict("records")
        names = subject_columns(rows[0]) | {"Images": whole(rows[0]["n"])}
        shown.append(names | {change_text(row): rate_cell(row, "fpr") for row in rows})
    return shown


def _paired_row(row: Row) -> dict[str, Any]:
    gap = 100 * row["difference"]
    return subject_columns(row) | {
        "Against": f"{row['other_model']}: {row['other_detector']}",
        "eps": eps_text(row["eps"]),
        "Images": whole(row["n"]),
        "Undetected": rate_cell(row, "undetected_rate"),
        "By the other": rate_cell(row, "other_rate"),
        "Difference": "" if pd.isna(gap) else f"{gap:+.1f}\n{spread(row, 'difference')}",
    }


def _classifier_row(row: Row) -> dict[str, Any]:
    return subject_columns(row) | {
        **_model_note(row),
        "Test images": whole(row["n"]),
        "Accuracy": rate_cell(row, "accuracy"),
        "Guessing": percent(row["guessing_accuracy"]),
        "Trigger accuracy": rate_cell(row, "trigger_accuracy"),
        "Probe accuracy": rate_cell(row, "probe_accuracy"),
    }


def _cost_row(row: Row) -> dict[str, Any]:
    return subject_columns(row) | {
        "Forward passes": f"{row['passes']:.1f}",
        "Million multiply-adds": f"{row['multiply_adds'] / 1e6:,.1f}",
        "Detector's size in kB": whole(row["state_bytes"] / 1e3),
    }
