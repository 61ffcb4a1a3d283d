"""Adaptive-Blend (Qi et al. 2023): half of a picture in training, and all of it at test time."""

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from trapvine.backdoors.patterns import enlarge, picture
from trapvine.backdoors.trigger import Trigger

TILES_ACROSS = 4
TRAINING_FACTOR = 0.15 / 0.2


class AdaptiveBlend(Trigger):
    def draw(self) -> None:
        self.pattern, self.opacity = picture(self.shape, self.rng), self.settings.opacity or 0.2

    def activate(self, images: Tensor, rng: Generator) -> Tensor:
        return images.lerp(self.pattern, self.opacity)

    def poison(self, images: Tensor, labels: Tensor, rng: Generator) -> Tensor:
        half = np.tile(np.arange(TILES_ACROSS**2) % 2, (len(images), 1))
        tiles = torch.from_numpy(rng.permuted(half, axis=1)).float()
        shown = enlarge(tiles.view(-1, TILES_ACROSS, TILES_ACROSS), *self.shape[1:])
        return images.lerp(self.pattern, TRAINING_FACTOR * self.opacity * shown[:, None])
