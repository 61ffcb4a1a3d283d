"""Draw the images of one data trial, and plant its backdoor."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from trapvine.backdoors.patterns import patch_side
from trapvine.backdoors.plant import Planted, plant
from trapvine.backdoors.tact import draw_classes
from trapvine.config.poison import FAMILIES, Poison
from trapvine.core.seeds import derive_seed
from trapvine.data.dataset import Dataset
from trapvine.experiments.data_quirks import disturb, regroup, through_pipeline
from trapvine.experiments.data_suites import ALL_TO_ALL, DataTrial
from trapvine.training.surrogate import train_surrogate

_HELD_OUT_IMAGES = 2000


class Labelled(NamedTuple):
    images: np.ndarray
    labels: np.ndarray


@dataclass(frozen=True)
class TrialSets:
    classes: list[str]
    suspect: Labelled
    # Two separate parts of the test split. The audit is given `trial.trusted` of the first.
    trusted: Labelled
    test: Labelled
    planted: Planted | None


def draw_sets(trial: DataTrial, data: Dataset) -> TrialSets:
    rng, quirk = np.random.default_rng(derive_seed(trial.seed, "sets")), trial.quirk or ""
    numbers, kept_shares = regroup(quirk, len(data.classes), rng)
    rows = rng.permutation(len(data.rows))
    rows = rows[rng.random(len(rows)) < kept_shares[data.labels[rows]]]
    is_test = (data.rows["split"] == "test").to_numpy()[rows]
    is_train = (data.rows["source_split"] == "train").to_numpy()[rows] & ~is_test
    suspect_rows, labels = rows[is_train][: trial.images], numbers[data.labels]
    present = np.unique(labels[suspect_rows])
    test_rows = rows[is_test & np.isin(labels[rows], present)][: 2 * _HELD_OUT_IMAGES]
    suspect, trusted, test = (
        Labelled(np.array(data.images[part]), np.searchsorted(present, labels[part]))
        for part in (suspect_rows, test_rows[::2], test_rows[1::2])
    )
    disturb(quirk, *suspect, rng)
    if quirk.startswith("trusted-"):
        trusted.images[:] = through_pipeline(quirk.removeprefix("trusted-"), trusted.images, rng)
    planted = None
    if trial.family:
        poison = _draw_poison(trial.family, trial.rate, suspect, rng)
        planted = plant(*suspect, len(present), poison, trial.seed, train_surrogate)
        suspect = Labelled(planted.images, planted.labels)
    return TrialSets([str(number) for number in present], suspect, trusted, test, planted)


def _draw_poison(name: str, rate: float | None, suspect: Labelled, rng: Generator) -> Poison:
    """The target, and a patch's place and size. Strengths stay as published."""
    trigger = "badnets" if name == ALL_TO_ALL else name
    family, shape = FAMILIES[trigger], suspect.images.shape[1:]
    rate = rate or family.overall_rate
    # A clean-label attack needs a class that holds its poison.
    needed = rate * len(suspect.labels) if family.clean_label else 0
    target = int(draw_classes(suspect.labels, 1, needed, rng)[0])
    settings: dict[str, Any] = {"relabel": "next"} if name == ALL_TO_ALL else {"target": target}
    if "size" in family.appearance and (largest := patch_side(None, 3, shape)) > 3:
        settings["size"] = int(rng.integers(4, largest + 1))
    if trigger == "badnets":
        side = settings.get("size", 3)
        settings["position"] = [int(rng.choice([1, length - side - 1])) for length in shape[1:]]
    elif trigger == "tact":
        settings["position"] = "random"
    return Poison(trigger=trigger, overall_rate=rate, **settings)
