"""Does a trial's backdoor work on a classifier, before and after the set is cleaned?"""

import numpy as np
import torch

from trapvine.compute.batches import map_batches
from trapvine.config.classifier import ClassifierRecipe
from trapvine.core import artifacts
from trapvine.experiments.data_sets import TrialSets, draw_sets
from trapvine.experiments.data_suites import DataTrial
from trapvine.experiments.harness import Row, StageContext, read_row
from trapvine.models.classifier import Classifier
from trapvine.training.classifier import train_classifier

RECIPE = ClassifierRecipe(width=16, epochs=15)
MODEL = "model.safetensors"
# The attack success from which a backdoor counts as implanted.
IMPLANTED = 0.5


def train_victim(trial: DataTrial, context: StageContext) -> Row:
    sets = draw_sets(trial, context.data)
    model = train_classifier(*sets.suspect, sets.classes, RECIPE, trial.seed, context.device)
    model.save(context.folder / MODEL)
    row = _figures(model, sets, np.arange(len(sets.classes)), "before")
    return row | {"implanted": row["success_before"] >= IMPLANTED}


def retrain(trial: DataTrial, context: StageContext) -> Row:
    before = read_row(context.earlier["victim"])
    removed = artifacts.read_arrays(context.earlier["audit"] / "images.safetensors")["removed"]
    if not before["implanted"]:
        return {}
    if not removed.any():
        return {f"{name}_after": before[f"{name}_before"] for name in ("accuracy", "success")}
    sets = draw_sets(trial, context.data)
    # If the audit removed a whole class, that shows as lost accuracy.
    left, labels = np.unique(sets.suspect.labels[~removed], return_inverse=True)
    images, classes = sets.suspect.images[~removed], [sets.classes[at] for at in left]
    model = train_classifier(images, labels, classes, RECIPE, trial.seed, context.device)
    return _figures(model, sets, left, "after")


def _figures(model: Classifier, sets: TrialSets, numbers: np.ndarray, when: str) -> Row:
    """`numbers` holds the class of each of the model's outputs."""

    def predict(images: np.ndarray) -> np.ndarray:
        logits = map_batches(lambda part: model(torch.tensor(part).to(model.device) / 255), images)
        return numbers[logits.argmax(1).numpy()]

    assert sets.planted
    images, labels = sets.test
    right, goals = predict(images) == labels, sets.planted.goals(labels)
    # The model's own mistakes are not the backdoor's successes.
    attacked = right & (goals != labels)
    taken = predict(sets.planted.backdoor.apply(images)) == goals
    return {f"accuracy_{when}": right.mean(), f"success_{when}": taken[attacked].mean()}
