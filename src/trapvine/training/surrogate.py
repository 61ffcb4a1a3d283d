"""A small classifier, trained in seconds, for the poisons that are optimised against a model."""

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from trapvine.backdoors.trigger import Model, TrainingSet
from trapvine.compute.batches import map_batches
from trapvine.config.classifier import ClassifierRecipe, Robust
from trapvine.training.classifier import train_classifier

# Adversarially trained, as Turner et al.'s was: a plain model's perturbations do not carry over
# to the victim, and the label-consistent backdoor then fails to implant.
_RECIPE = ClassifierRecipe(
    architecture="smooth",
    width=16,
    epochs=4,
    optimizer="muon",
    precision="float32",
    robust=Robust(noise="adversarial", share=1, radius=4 / 255),
)
_IMAGES, _SIDE = 5000, 32
_ABSENT_LOGIT = -1e4


def train_surrogate(data: TrainingSet, seed: int) -> Model:
    """It takes images at their own size, and shrinks large ones itself."""
    shuffled = pd.Series(data.labels[data.rows], data.rows).sample(frac=1, random_state=seed)
    # The classes take turns, so that a small one is learnt too.
    rows = shuffled.groupby(shuffled).cumcount().nsmallest(_IMAGES).index.to_numpy()
    present, labels = np.unique(data.labels[rows], return_inverse=True)
    shrink = nn.AdaptiveAvgPool2d(tuple(min(length, _SIDE) for length in data.images.shape[2:]))
    small = map_batches(lambda part: shrink(torch.tensor(data.images[part]).float()), rows, 64)
    classes = [str(number) for number in present]
    model = train_classifier(small.round().byte().numpy(), labels, classes, _RECIPE, seed)

    def logits(images: Tensor) -> Tensor:
        absent = images.new_full((len(images), data.class_count), _ABSENT_LOGIT)
        return absent.index_copy(1, torch.from_numpy(present), model(shrink(images)))

    return logits
