"""Plant a known backdoor in a data set."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from trapvine.backdoors.stamp import patch_pattern, stamp
from trapvine.config.poison import Poison
from trapvine.core.errors import TrapvineError
from trapvine.core.seeds import derive_seed
from trapvine.data.dataset import Dataset, write_dataset

WHOLE_IMAGE_OPACITY = 0.15
_PIXELS_PER_BATCH = 2**22


@dataclass(frozen=True)
class Backdoor:
    """One concrete trigger, with whatever its settings leave to chance drawn."""

    pattern: Tensor
    opacity: float
    top: int = 0
    left: int = 0

    @classmethod
    def draw(cls, poison: Poison, shape: tuple[int, int, int], seed: int) -> "Backdoor":
        channels, height, width = shape
        rng = np.random.default_rng(derive_seed(seed, "trigger"))
        if poison.trigger == "patch":
            pattern = patch_pattern(
                poison.pattern, channels, poison.size, derive_seed(seed, "patch")
            )
            return cls(pattern, poison.opacity or 1.0, *_place(poison, height, width, rng))
        if poison.trigger == "blended":
            pattern = torch.from_numpy(rng.random(shape, np.float32))
        else:
            phase = 2 * torch.pi * poison.stripes * torch.arange(width) / width
            pattern = ((1 + phase.sin()) / 2).expand(shape)
        return cls(pattern, poison.opacity or WHOLE_IMAGE_OPACITY)

    @property
    def window(self) -> tuple[slice, slice]:
        """The rows and columns that the trigger covers."""
        _, height, width = self.pattern.shape
        return slice(self.top, self.top + height), slice(self.left, self.left + width)

    def apply(self, images: np.ndarray) -> np.ndarray:
        """Stamp uint8 images."""
        floats = torch.tensor(images) / 255
        stamped = stamp(floats, self.pattern, self.opacity, self.top, self.left)
        return (stamped * 255).round().to(torch.uint8).numpy()


def _place(poison: Poison, height: int, width: int, rng: np.random.Generator) -> tuple[int, int]:
    last_row, last_column = height - poison.size, width - poison.size
    if poison.position == "corner":
        top, left = max(last_row - 1, 0), max(last_column - 1, 0)
    elif poison.position == "random":
        top, left = (int(rng.integers(max(last, 0) + 1)) for last in (last_row, last_column))
    else:
        top, left = poison.position
    if top > last_row or left > last_column:
        raise TrapvineError(
            f"A patch of {poison.size} pixels at row {top}, column {left} does not fit in "
            f"{height}x{width} images. Change the poison's size or position."
        )
    return top, left


def choose_victims(labels: np.ndarray, class_count: int, poison: Poison, seed: int) -> np.ndarray:
    """Positions in `labels` of the images to poison."""
    for number in [*(poison.classes or []), poison.relabel or 0]:
        if number >= class_count:
            raise TrapvineError(
                f"The poison names class {number}, but the classes are 0 to {class_count - 1}."
            )
    allowed = np.isin(labels, poison.classes or range(class_count)) & (labels != poison.relabel)
    count = round(poison.rate * allowed.sum())
    if count == 0:
        raise TrapvineError(
            f"A poison rate of {poison.rate:g} on {allowed.sum()} eligible training images "
            "poisons none of them. Raise the rate, or widen the poison's classes."
        )
    rng = np.random.default_rng(derive_seed(seed, "victims"))
    return np.sort(rng.choice(np.flatnonzero(allowed), count, replace=False))


def write_poisoned(data: Dataset, poison: Poison, seed: int, folder: Path) -> None:
    """Copy `data` with the backdoor in its training split. The other splits stay clean."""
    backdoor = Backdoor.draw(poison, data.shape, seed)
    train = data.split("train")
    poisoned = np.zeros(len(data.rows), bool)
    poisoned[train[choose_victims(data.labels[train], len(data.classes), poison, seed)]] = True
    rows = data.rows.assign(poisoned=poisoned)
    if poison.relabel is not None:
        rows.loc[poisoned, "label"] = poison.relabel

    def batches() -> Iterator[np.ndarray]:
        step = max(1, _PIXELS_PER_BATCH // data.images[0].size)
        for start in range(0, len(rows), step):
            batch, chosen = (
                np.array(data.images[start : start + step]),
                poisoned[start : start + step],
            )
            batch[chosen] = backdoor.apply(batch[chosen])
            yield batch

    write_dataset(folder, batches(), data.shape, rows, data.classes)
