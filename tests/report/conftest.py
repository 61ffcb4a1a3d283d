"""A study's report from made-up scores, whose right figures can be counted by hand."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from trapvine.core import artifacts
from trapvine.data.dataset import write_dataset
from trapvine.experiments.tables import build_tables
from trapvine.report.guards import Study

COUNT, EPS = 100, 4 / 255
ROWS = np.arange(COUNT)
# Nine images in ten are of class 0.
LABELS = (ROWS >= 90).astype(int)
CLASSES = ["common", "<b>rare 猫 " + "W" * 70]
# Each detector's model and kind, and the images that the adaptive attack wins in each seed.
DEFENCES = {
    "none": ("clean", "plain", None),
    "tmm-o": ("tmm", "trap", [95, 95]),
    "hardened": ("hardened", "hardened", [10, 20]),
}
# For each standard attack: how many images change class, and how many of those are flagged.
STANDARD = {"pgd": (23, 23), "fgsm": (3, 2), "autoattack": (7, 7)}


def scores(subject, predictions, flagged, **columns):
    margins = {f"margin_{name}": 2.0 * flagged - 1 for name in ("trap", "entropy", "probe")}
    frame = {"row": ROWS, "label": LABELS, "prediction": predictions, "flagged": flagged}
    return pd.DataFrame(frame | margins | subject | columns).assign(
        score=2.0 * flagged - 1, trapped=False
    )


def write_scores(folder, subject, kind, wins, guesses):
    predictions = 0 * LABELS if guesses else LABELS
    defended = kind != "plain"
    flagged = (ROWS >= 96) & defended
    cost = {"fitted_on": None, "multiply_adds": 10**6, "passes": 1.0, "state_bytes": 0}
    artifacts.write_table(
        folder / "clean.parquet",
        scores(subject, predictions, flagged),
        subject={name: subject[name] for name in ("dataset", "model", "seed")},
        kind=kind,
        correct={"accuracy": int((predictions == LABELS).sum())},
        detectors=[cost | {"detector": subject["detector"]}],
    )
    changes = [("none", 0.0, flagged), ("jpeg", 90.0, flagged | (kind == "trap"))]
    changed = (scores(subject, predictions, flags, change=c, amount=a) for c, a, flags in changes)
    artifacts.write_table(folder / "harmless.parquet", pd.concat(changed))
    cell = {"mode": "untargeted", "eps": EPS, "threat_model": "offline", "target": 0}
    for attack, (count, caught) in (STANDARD | ({"margin": (wins, 0)} if wins else {})).items():
        after = np.where(count > ROWS, 1 - predictions, predictions)
        table = scores(subject, after, (caught > ROWS) & defended, attack=attack, **cell)
        artifacts.write_table(
            folder / attack / "scores.parquet", table.assign(linf=EPS, l2=1.0, queries=1)
        )


@pytest.fixture(scope="session")
def made_up(tmp_path_factory):
    """Gives the tables, the attacks' files and the `Study`."""

    def build(seeds=(0,), guessing=(), dataset="mine"):
        root = tmp_path_factory.mktemp("results")
        for detector, (model, kind, wins) in DEFENCES.items():
            for seed in seeds:
                subject = {"dataset": dataset, "model": model, "seed": seed, "detector": detector}
                folder = root / "scores" / model / str(seed)
                write_scores(folder, subject, kind, wins and wins[seed], model in guessing)
        found = (
            sorted(root.glob(f"scores/*/*/{name}.parquet"))
            for name in ("clean", "*/scores", "harmless")
        )
        tables = build_tables(*found, [], {dataset: [EPS]})
        images = np.zeros((COUNT, 1, 4, 4), np.uint8)
        rows = pd.DataFrame({"label": LABELS, "split": "test"})
        write_dataset(root / "data", [images], (1, 4, 4), rows, CLASSES)
        shard = {"row": ROWS, "images": images + EPS, "linf": np.full(COUNT, EPS)}
        cell = {"dataset": dataset, "model": "clean", "attack": "pgd"}
        artifacts.write_arrays(root / "shard.safetensors", shard, cell=cell)
        guards = {
            (dataset, model, name): Path("results/guards", dataset, name)
            for name, (model, _, wins) in DEFENCES.items()
            if wins
        }
        study = Study({dataset: root / "data"}, guards, {dataset: []}, ["margin"], 0.05)
        return tables, [root / "shard.safetensors"], study

    return build


@pytest.fixture(scope="session")
def finding(tmp_path_factory):
    """Writes a data set audit's finding, and gives its path."""

    def write(case, verdict, **changes):
        flagged = verdict == "flagged"
        row = {"case": case, "subject": "dataset", "verdict": verdict, "flagged": flagged}
        row |= {"p_value": 1e-20 if flagged else 0.6, "affected": ["0"] * flagged, "notes": []}
        row |= {"n_suspect": 3500, "n_removed": 60 * flagged, "n_trusted": 200}
        row |= {"level": 0.05, **changes}
        arrays = {
            "trigger": np.ones((1, 4, 4)),
            "mask": np.eye(4, dtype=bool),
            "class_scores": np.array([2.0, 0.5]),
            "top_images": np.zeros((2, 1, 4, 4)),
        }
        path = tmp_path_factory.mktemp("audit") / "finding.safetensors"
        names = ["long/" * 40 + "a.png", "b.png"]
        artifacts.write_arrays(path, arrays, finding=row, classes=["0", "1"], top_names=names)
        return path

    return write
