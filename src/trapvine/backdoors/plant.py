"""The one way to plant a backdoor: in arrays, and through them in a data set folder."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from trapvine.backdoors.backdoor import Backdoor, batch_slices
from trapvine.backdoors.trigger import Model, TrainingSet
from trapvine.backdoors.victims import choose
from trapvine.config.poison import Poison
from trapvine.data.dataset import Dataset, write_dataset

Surrogate = Callable[[TrainingSet, int], Model]


@dataclass(frozen=True)
class Planted:
    """A training set with a backdoor. `poisoned` and `covers` hold a bool for each image."""

    clean: TrainingSet
    settings: Poison
    backdoor: Backdoor
    poisoned: np.ndarray
    covers: np.ndarray

    @cached_property
    def images(self) -> np.ndarray:
        return np.concatenate(list(self.batches()))

    @cached_property
    def labels(self) -> np.ndarray:
        if self.settings.relabel is None:
            return self.clean.labels.copy()
        return np.where(self.poisoned, self.goals(self.clean.labels), self.clean.labels)

    def batches(self) -> Iterator[np.ndarray]:
        """`images`, a part at a time, for a set that does not fit in memory."""
        trigger = self.backdoor.trigger
        for part in batch_slices(self.clean.images):
            batch, labels = np.array(self.clean.images[part]), self.clean.labels[part]
            for how, chosen in (trigger.poison, self.poisoned), (trigger.cover, self.covers):
                if (at := chosen[part]).any():
                    batch[at] = self.backdoor.change(how, batch[at], torch.tensor(labels[at]))
            yield batch

    def goals(self, labels: np.ndarray) -> np.ndarray:
        """The class that the trigger should send each image to.

        That is its own class wherever the attack is not meant to work.
        """
        settings, target = self.settings, self.settings.attacked_class
        if settings.relabel is None:
            return labels if target is None else np.full_like(labels, target)
        goals = (labels + 1) % self.clean.class_count if target is None else target
        if settings.trigger == "tact":
            return np.where(np.isin(labels, self.clean.labels[self.poisoned]), goals, labels)
        return np.broadcast_to(goals, labels.shape)


def plant(
    images: np.ndarray,
    labels: np.ndarray,
    class_count: int,
    poison: Poison,
    seed: int,
    surrogate: Surrogate | None = None,
    rows: np.ndarray | None = None,
) -> Planted:
    """Poison a copy of `images` (uint8, NCHW), or only those of them at `rows`.

    `surrogate` trains the attacker's model, and is called only if the trigger needs one.
    """
    rows = np.arange(len(images)) if rows is None else rows
    clean = TrainingSet(images, np.asarray(labels, np.int64), class_count, rows, surrogate)
    backdoor = Backdoor.draw(poison, images.shape[1:], seed)
    poisoned, covers = (
        np.isin(np.arange(len(images)), rows[chosen])
        for chosen in choose(clean.labels[rows], class_count, poison, seed)
    )
    backdoor.trigger.fit(clean)
    return Planted(clean, poison, backdoor, poisoned, covers)


def write_poisoned(
    data: Dataset, poison: Poison, seed: int, folder: Path, surrogate: Surrogate | None = None
) -> None:
    """Copy `data` with the backdoor in its training split. The other splits stay clean."""
    train = data.split("train")
    planted = plant(data.images, data.labels, len(data.classes), poison, seed, surrogate, train)
    rows = data.rows.assign(label=planted.labels, poisoned=planted.poisoned, cover=planted.covers)
    batches = planted.batches()
    write_dataset(folder, batches, data.shape, rows, data.classes, data.decoding, data.copies)
