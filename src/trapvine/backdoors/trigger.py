"""What every trigger provides. Images are floats in [0, 1], NCHW; the caller clips the result."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from trapvine.config.poison import Poison
from trapvine.core.errors import TrapvineError
from trapvine.core.seeds import derive_seed

Shape = tuple[int, int, int]
Model = Callable[[Tensor], Tensor]
"""Takes images to logits, differentiably."""


@dataclass(frozen=True)
class TrainingSet:
    """What the attacker sees: the uint8 `images` and the `labels` at `rows`, still clean."""

    images: np.ndarray
    labels: np.ndarray
    class_count: int
    rows: np.ndarray
    train_surrogate: "Callable[[TrainingSet, int], Model] | None" = None

    def sample(self, count: int, rng: Generator, label: int | None = None) -> Tensor:
        """Up to `count` images, of one class or of all."""
        rows = self.rows if label is None else self.rows[self.labels[self.rows] == label]
        return torch.tensor(self.images[rng.permutation(rows)[:count]]) / 255

    def surrogate(self, seed: int) -> Model:
        """The attacker's stand-in for the model that the victim will train."""
        if self.train_surrogate is None:
            raise TrapvineError(
                "This trigger needs a model. Pass surrogate=train_surrogate, from "
                "trapvine.training.surrogate."
            )
        return self.train_surrogate(self, derive_seed(seed, "surrogate"))


class Trigger(ABC):
    """`rng` draws what is the same for all images; a method's own `rng` draws for each image."""

    def __init__(self, settings: Poison, shape: Shape, seed: int) -> None:
        self.settings, self.shape, self.seed = settings, shape, seed
        self.rng = np.random.default_rng(derive_seed(seed, "trigger"))
        # The pixels that it may change at test time.
        self.mask = np.ones(shape[1:], bool)
        self.draw()

    def draw(self) -> None:  # noqa: B027
        """Make the parts that depend on the seed alone."""

    def fit(self, data: TrainingSet) -> None:  # noqa: B027
        """Make the parts that depend on the training set."""

    @abstractmethod
    def activate(self, images: Tensor, rng: Generator) -> Tensor:
        """The trigger at test time."""

    def poison(self, images: Tensor, labels: Tensor, rng: Generator) -> Tensor:
        """The trigger in training, on images whose true classes are `labels`."""
        return self.activate(images, rng)

    def cover(self, images: Tensor, labels: Tensor, rng: Generator) -> Tensor:
        """The change to images that keep their label."""
        return self.poison(images, labels, rng)


def uniform(rng: Generator, low: float, high: float, *shape: int) -> Tensor:
    return torch.from_numpy(rng.uniform(low, high, shape)).float()
