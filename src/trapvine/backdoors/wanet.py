"""WaNet (Nguyen and Tran 2021): one smooth warp. Covers are warped with noise added."""

import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample, interpolate

from trapvine.backdoors.trigger import Trigger, uniform

FIELD_SIDE, STRENGTH = 4, 0.5


class WaNet(Trigger):
    def draw(self) -> None:
        _, height, width = self.shape
        field = uniform(self.rng, -1, 1, 1, 2, FIELD_SIDE, FIELD_SIDE)
        field = interpolate(
            field / field.abs().mean(), (height, width), mode="bicubic", align_corners=True
        )
        self.unit = 1 / torch.tensor([width, height])
        identity = affine_grid(torch.eye(2, 3)[None], [1, *self.shape], align_corners=True)
        self.grid = identity + STRENGTH * self.settings.strength * field.movedim(1, -1) * self.unit

    def activate(self, images: Tensor, rng: Generator) -> Tensor:
        return _sample(images, self.grid.expand(len(images), -1, -1, -1))

    def cover(self, images: Tensor, labels: Tensor, rng: Generator) -> Tensor:
        noise = uniform(rng, -1, 1, len(images), *self.grid.shape[1:])
        return _sample(images, self.grid + noise * self.unit)


def _sample(images: Tensor, grid: Tensor) -> Tensor:
    return grid_sample(images, grid, padding_mode="border", align_corners=True)
