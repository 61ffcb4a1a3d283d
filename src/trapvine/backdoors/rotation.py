"""A rotation backdoor (Wu et al. 2022). The corners are filled by reflection, and show no black."""

import math

import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

from trapvine.backdoors.trigger import Trigger

DEGREES = 45


class Rotation(Trigger):
    def draw(self) -> None:
        _, height, width = self.shape
        angle = math.radians(DEGREES * self.settings.strength)
        cosine, sine = math.cos(angle), math.sin(angle)
        turn = [[cosine, -sine * height / width, 0], [sine * width / height, cosine, 0]]
        self.grid = affine_grid(torch.tensor([turn]), [1, *self.shape], align_corners=False)

    def activate(self, images: Tensor, rng: Generator) -> Tensor:
        grid = self.grid.expand(len(images), -1, -1, -1)
        return grid_sample(images, grid, padding_mode="reflection", align_corners=False)
