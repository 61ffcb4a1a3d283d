"""Does a flipped-label backdoor work on a classifier, before and after the set is cleaned?"""

import numpy as np
import torch
from torch import Tensor

from trapvine.audit.dataset.pool import in_batches
from trapvine.config.classifier import ClassifierRecipe
from trapvine.data.dataset import Dataset
from trapvine.experiments.data_cases import Case
from trapvine.models.classifier import Classifier
from trapvine.models.layers import Layers
from trapvine.training.classifier import train_classifier

RECIPE = ClassifierRecipe(width=16, epochs=15)
_TEST_IMAGES = 2000


def retrain(
    data: Dataset, case: Case, removed: np.ndarray, seed: int
) -> tuple[dict[str, float], dict[str, np.ndarray]]:
    """Figures for both classifiers, and the backdoored one's view of the suspect set."""
    suspect = case.suspect
    before, after = (
        train_classifier(suspect.images, suspect.labels, data.classes, RECIPE, seed, rows=rows)
        for rows in (None, np.flatnonzero(~removed))
    )
    test = np.random.default_rng(seed).permutation(data.split("test"))[:_TEST_IMAGES]
    figures = {
        f"{name}_{when}": value
        for when, model in (("before", before), ("after", after))
        for name, value in _figures(model, data.images[test], data.labels[test], case).items()
    }
    last_hidden = Layers(before, 1)
    features = in_batches(lambda images: last_hidden(_floats(images))[1][0], suspect.images)
    return figures, {
        "features": features.numpy(),
        "logits": _logits(before, suspect.images),
        "labels": suspect.labels,
        "poisoned": case.poisoned,
    }


def _figures(
    model: Classifier, images: np.ndarray, labels: np.ndarray, case: Case
) -> dict[str, float]:
    assert case.backdoor is not None
    plain = _logits(model, images).argmax(1)
    taken = _logits(model, case.backdoor.apply(images)).argmax(1) == case.target
    other = labels != case.target
    return {
        "accuracy": (plain == labels).mean(),
        # Of the images that it gets right untriggered: its own mistakes are not the backdoor's.
        "success": taken[other & (plain == labels)].mean(),
        "success_on_all": taken[other].mean(),
        "untriggered": (plain[other] == case.target).mean(),
    }


def _logits(model: Classifier, images: np.ndarray) -> np.ndarray:
    return in_batches(lambda batch: model(_floats(batch)), images).numpy()


def _floats(images: np.ndarray) -> Tensor:
    return torch.tensor(images) / 255
