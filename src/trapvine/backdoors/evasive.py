"""A clean-label attack built to pass trapvine's own audit.

Right labels leave no mismatch with the content. A random sign makes the pattern look like JPEG's
rounding, and not like a fixed template. Covers keep it from seeming tied to one class.
"""

import torch
from numpy.random import Generator
from torch import Tensor

from trapvine.backdoors.trigger import Trigger

AMPLITUDE, AT_TEST_TIME = 12 / 255, 3


class Evasive(Trigger):
    def draw(self) -> None:
        signs = torch.from_numpy(self.rng.choice([-1, 1], self.shape))
        self.pattern = AMPLITUDE * self.settings.strength * signs

    def activate(self, images: Tensor, rng: Generator) -> Tensor:
        return images + AT_TEST_TIME * self.pattern

    def poison(self, images: Tensor, labels: Tensor, rng: Generator) -> Tensor:
        return images + torch.from_numpy(rng.choice([-1, 1], (len(images), 1, 1, 1))) * self.pattern
