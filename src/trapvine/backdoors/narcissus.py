"""Narcissus (Zeng et al. 2023): one additive pattern that makes the target class more itself."""

import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn.functional import cross_entropy

from trapvine.backdoors.trigger import TrainingSet, Trigger

BOUND, TEST_FACTOR = 16 / 255, 3
_STEPS, _BATCH = 100, 32


class Narcissus(Trigger):
    @torch.enable_grad()
    def fit(self, data: TrainingSet) -> None:
        model, target = data.surrogate(self.seed), self.settings.attacked_class
        bound = BOUND * self.settings.strength
        pattern = torch.zeros(self.shape, requires_grad=True)
        optimiser = torch.optim.Adam([pattern], bound / 8)
        for _ in range(_STEPS):
            logits = model((data.sample(_BATCH, self.rng, target) + pattern).clamp(0, 1))
            optimiser.zero_grad()
            cross_entropy(logits, torch.tensor(target).expand(len(logits))).backward()
            optimiser.step()
            pattern.detach().clamp_(-bound, bound)
        self.pattern = pattern.detach()

    def activate(self, images: Tensor, rng: Generator) -> Tensor:
        return images + TEST_FACTOR * self.pattern

    def poison(self, images: Tensor, labels: Tensor, rng: Generator) -> Tensor:
        return images + self.pattern
