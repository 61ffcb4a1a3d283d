"""Refool (Liu et al. 2020): another photo, as if reflected in a pane of glass."""

import numpy as np
import torch
from numpy.random import Generator
from scipy import ndimage
from torch import Tensor

from trapvine.backdoors.trigger import TrainingSet, Trigger, uniform

PHOTOS, OPACITIES = 200, (0.05, 0.45)
# Light adds up before a camera's gamma is applied.
GAMMA = 2.2


class Refool(Trigger):
    def fit(self, data: TrainingSet) -> None:
        self.photos = data.sample(PHOTOS, self.rng).flip(-1).pow_(GAMMA).numpy()

    def activate(self, images: Tensor, rng: Generator) -> Tensor:
        chosen = rng.integers(len(self.photos), size=len(images))
        reflections = np.stack([_reflect(self.photos[at], rng) for at in chosen])
        opacities = uniform(rng, *OPACITIES, len(images), 1, 1, 1) * self.settings.strength
        light = (images**GAMMA).lerp(torch.from_numpy(reflections), opacities.clamp(max=1))
        return light ** (1 / GAMMA)


def _reflect(photo: np.ndarray, rng: Generator) -> np.ndarray:
    """Out of focus, or doubled by the two faces of the pane."""
    if rng.random() < 0.5:
        sigma = rng.uniform(1, 5)
        return ndimage.gaussian_filter(photo, (0, sigma, sigma))
    ghost = ndimage.shift(photo, (0, *rng.integers(3, 9, 2)), order=0, mode="nearest")
    share = rng.uniform(0.15, 0.5)
    return (1 - share) * photo + share * ghost
