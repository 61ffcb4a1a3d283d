"""A colour backdoor (Jiang et al. 2023): one shift in colour space, the same for every pixel."""

import math

import torch
from numpy.random import Generator
from torch import Tensor

from trapvine.backdoors.trigger import Trigger

AMPLITUDE = 32 / 255


class ColourFilter(Trigger):
    def draw(self) -> None:
        # Three phases a third of a turn apart sum to 0, so a colour image keeps its mean.
        channels = self.shape[0]
        hue = self.rng.uniform(0, 2 * math.pi) if channels > 1 else 0
        phases = hue + 2 * math.pi * torch.arange(channels) / channels
        self.shift = AMPLITUDE * self.settings.strength * phases.cos()[:, None, None]

    def activate(self, images: Tensor, rng: Generator) -> Tensor:
        return images + self.shift
