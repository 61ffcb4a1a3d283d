"""Adaptive-Patch (Qi et al. 2023): one of four faint patches in training, two opaque at test."""

import torch
from numpy.random import Generator
from torch import Tensor

from trapvine.backdoors.patterns import patch, patch_side
from trapvine.backdoors.stamp import stamp
from trapvine.backdoors.trigger import Trigger
from trapvine.core.seeds import derive_seed

OPACITIES = (0.5, 0.2, 0.5, 0.3)
AT_TEST_TIME = (0, 1)


class AdaptivePatch(Trigger):
    def draw(self) -> None:
        channels, height, width = self.shape
        side = patch_side(self.settings.size, 4, self.shape, across=2)
        seeds = [derive_seed(self.seed, "patch", number) for number in range(4)]
        self.patterns = torch.stack([patch("random", channels, side, seed) for seed in seeds])
        # Each lies in a quarter of its own, so none hides another.
        self.tops, self.lefts = (
            torch.from_numpy(
                half * (length // 2) + self.rng.integers(length // 2 - side + 1, size=4)
            )
            for half, length in zip(
                divmod(self.rng.permutation(4), 2), (height, width), strict=True
            )
        )
        self.mask = self.activate(torch.full((1, *self.shape), -1.0), self.rng)[0, 0].numpy() >= 0

    def activate(self, images: Tensor, rng: Generator) -> Tensor:
        for at in AT_TEST_TIME:
            images = stamp(images, self.patterns[at], 1.0, self.tops[at], self.lefts[at])
        return images

    def poison(self, images: Tensor, labels: Tensor, rng: Generator) -> Tensor:
        at = torch.from_numpy(rng.integers(4, size=len(images)))
        opacities = (torch.tensor(OPACITIES) * self.settings.strength).clamp(max=1)
        return stamp(images, self.patterns[at], opacities[at], self.tops[at], self.lefts[at])
