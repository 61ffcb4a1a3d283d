"""Notice catastrophic overfitting: a network that resists its training attack and no other."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from trapvine.config.classifier import Robust
from trapvine.core.progress import log
from trapvine.models.classifier import Classifier
from trapvine.training.robust import perturbed, radius_of

_MOST_WATCHED, _LEAST_WATCHED = 64, 16
_MOST_HELD_OUT = 0.05
_PGD_STEPS = 10
# The fall in accuracy, from the training attack to PGD, that counts as a collapse.
_COLLAPSE = 0.3
_MORE_STEPS, _MOST_RESTARTS = 3, 2


def hold_out(rows: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows to train on, and those to watch. A set that can spare too few is watched itself."""
    shuffled = np.random.default_rng(0).permutation(rows)
    # One image of each class always stays.
    spare = np.delete(shuffled, np.unique(labels[shuffled], return_index=True)[1])
    watched = spare[: min(_MOST_WATCHED, int(_MOST_HELD_OUT * len(rows)))]
    if len(watched) < _LEAST_WATCHED:
        return rows, shuffled[:_MOST_WATCHED]
    return rows[~np.isin(rows, watched)], watched


@dataclass
class CollapseWatch:
    model: Classifier
    # As floats on the model's device.
    images: Tensor
    labels: Tensor
    first_attack: Robust
    restarts: int = 0

    @property
    def attack(self) -> Robust:
        """What to train against now."""
        steps = self.first_attack.steps * _MORE_STEPS**self.restarts
        return self.first_attack.model_copy(update={"steps": steps})

    def starts_over(self) -> bool:
        """Whether the model has collapsed. If so, `attack` becomes stronger."""
        if self.restarts == _MOST_RESTARTS:
            return False
        own, under_pgd = self.accuracies()
        log.info("Accuracy: %.2f under the training attack, %.2f under PGD", own, under_pgd)
        if own - under_pgd < _COLLAPSE:
            return False
        self.restarts += 1
        log.warning(
            "The network had learnt to dodge its training attack: it was %.0f%% accurate under "
            "that, and %.0f%% under PGD. Its schedule starts over, with robust.steps at %d.",
            *(100 * own, 100 * under_pgd, self.attack.steps),
        )
        return True

    def accuracies(self) -> tuple[float, float]:
        """Under the training attack, and under PGD within the same radius."""
        was_training = self.model.training
        self.model.eval()
        size = min(32, self.model.gradient_batch_size)
        parts = zip(*(each.split(size) for each in (self.images, self.labels)), strict=True)
        correct = torch.cat([self._still_correct(*part) for part in parts])
        self.model.train(was_training)
        own, under_pgd = correct.float().mean(0).tolist()
        return own, under_pgd

    def _still_correct(self, images: Tensor, labels: Tensor) -> Tensor:
        def logits(batch: Tensor) -> Tensor:
            return self.model(batch)[:, : len(self.model.classes)]

        def loss(batch: Tensor) -> Tensor:
            return cross_entropy(logits(batch), labels)

        radius = radius_of(images, self.attack)
        low, high, moved = (images - radius).clamp_min(0), (images + radius).clamp_max(1), images
        for _ in range(_PGD_STEPS):
            moved = moved.detach().requires_grad_()
            (slope,) = torch.autograd.grad(loss(moved), moved)
            moved = (moved.detach() + radius / 4 * slope.sign()).clamp(low, high)
        attacked = perturbed(images, self.attack, loss), moved
        with torch.no_grad():
            return torch.stack([logits(each).argmax(1) == labels for each in attacked], 1)
