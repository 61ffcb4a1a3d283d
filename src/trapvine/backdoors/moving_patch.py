"""One patch, at a new place in each image."""

import torch
from numpy.random import Generator
from torch import Tensor

from trapvine.backdoors.badnets import BadNets
from trapvine.backdoors.stamp import stamp


class MovingPatch(BadNets):
    default_pattern = "random"

    def place(self) -> None:
        """It has no place of its own."""

    def activate(self, images: Tensor, rng: Generator) -> Tensor:
        tops, lefts = (
            torch.from_numpy(rng.integers(length - self.side + 1, size=len(images)))
            for length in self.shape[1:]
        )
        return stamp(images, self.pattern, self.opacity, tops, lefts)
