"""Blended (Chen et al. 2017): one picture, or noise, laid faintly over the whole image."""

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from trapvine.backdoors.patterns import picture
from trapvine.backdoors.stamp import stamp
from trapvine.backdoors.trigger import Trigger


class Blended(Trigger):
    def draw(self) -> None:
        if self.settings.pattern == "picture":
            self.pattern = picture(self.shape, self.rng)
        else:
            self.pattern = torch.from_numpy(self.rng.random(self.shape, np.float32))

    def activate(self, images: Tensor, rng: Generator) -> Tensor:
        return stamp(images, self.pattern, self.settings.opacity or 0.15, 0, 0)
