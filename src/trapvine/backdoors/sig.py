"""SIG (Barni et al. 2019): vertical stripes."""

import torch
from numpy.random import Generator
from torch import Tensor

from trapvine.backdoors.blended import Blended
from trapvine.backdoors.trigger import Trigger

AMPLITUDE = 30 / 255


def _sine(periods: float, width: int) -> Tensor:
    return (2 * torch.pi * periods * torch.arange(width) / width).sin()


class Sig(Trigger):
    def activate(self, images: Tensor, rng: Generator) -> Tensor:
        amplitude = AMPLITUDE * self.settings.strength
        return images + amplitude * _sine(self.settings.stripes, self.shape[2])


class Sinusoidal(Blended):
    """The same stripes, blended in and not added."""

    def draw(self) -> None:
        self.pattern = ((1 + _sine(self.settings.stripes, self.shape[2])) / 2).expand(self.shape)
