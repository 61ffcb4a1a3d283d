"""Label-consistent (Turner et al. 2019): make an image hard to classify, then mark its corners."""

import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn.functional import cross_entropy

from trapvine.backdoors.patterns import enlarge, patch_side
from trapvine.backdoors.stamp import checkerboard, stamp
from trapvine.backdoors.trigger import TrainingSet, Trigger

BOUND, STEPS = 8 / 255, 20


class LabelConsistent(Trigger):
    def draw(self) -> None:
        channels, height, width = self.shape
        side = patch_side(self.settings.size, 3, self.shape, across=2)
        self.pattern = enlarge(checkerboard(1, 3), side, side).expand(channels, -1, -1)
        self.corners = [(top, left) for top in (0, height - side) for left in (0, width - side)]
        self.mask[side:-side] = self.mask[:, side:-side] = False

    def fit(self, data: TrainingSet) -> None:
        self.model = data.surrogate(self.seed)

    def activate(self, images: Tensor, rng: Generator) -> Tensor:
        for top, left in self.corners:
            images = stamp(images, self.pattern, self.settings.opacity or 1.0, top, left)
        return images

    @torch.enable_grad()
    def poison(self, images: Tensor, labels: Tensor, rng: Generator) -> Tensor:
        """Untargeted PGD on the surrogate, and then the corners."""
        bound, moved = BOUND * self.settings.strength, images.clone()
        lowest, highest = (images - bound).clamp(min=0), (images + bound).clamp(max=1)
        for _ in range(STEPS):
            loss = cross_entropy(self.model(moved.requires_grad_()), labels)
            (gradient,) = torch.autograd.grad(loss, moved)
            moved = (moved.detach() + 2.5 * bound / STEPS * gradient.sign()).clamp(lowest, highest)
        return self.activate(moved, rng)
