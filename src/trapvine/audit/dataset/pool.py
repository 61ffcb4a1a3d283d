"""The two sets that an audit is given, and the shuffled pool that it searches."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from trapvine.core.errors import TrapvineError

SMALLEST_SIDE = 8
FEWEST_GROUPS = 20
# A larger set is searched and tested on a random part, and then scored in full.
_MOST_IMAGES = {"suspect": 20_000, "trusted": 5_000}
_MOST_BYTES = {"suspect": 2**29, "trusted": 2**28}
_PIXELS_PER_BATCH = 2**20


@dataclass(frozen=True)
class Sample:
    """Images (uint8, NCHW), their class numbers, and a number shared by near-duplicates."""

    images: np.ndarray
    labels: np.ndarray
    groups: np.ndarray


@dataclass(frozen=True)
class Pool(Sample):
    """Both sets in random order. The p-value is exact only while the search ignores `trusted`."""

    trusted: np.ndarray

    @classmethod
    def mix(cls, suspect: Sample, trusted: Sample, class_count: int, seed: int) -> "Pool":
        samples = {"suspect": suspect, "trusted": trusted}
        _require_comparable(samples, class_count)
        rng = np.random.default_rng(seed)
        parts = [_part(sample, name, rng) for name, sample in samples.items()]
        origin = np.repeat([False, True], [len(part.labels) for part in parts])
        order = rng.permutation(len(origin))
        return cls(
            np.concatenate([part.images for part in parts])[order],
            np.concatenate([part.labels for part in parts])[order].astype(np.int64),
            (2 * np.concatenate([part.groups for part in parts]) + origin)[order],
            origin[order],
        )


def _part(sample: Sample, name: str, rng: np.random.Generator) -> Sample:
    limit = min(_MOST_IMAGES[name], _MOST_BYTES[name] // sample.images[0].size)
    kept = np.sort(rng.permutation(len(sample.labels))[:limit])
    _, groups = np.unique(sample.groups[kept], return_inverse=True)
    return Sample(sample.images[kept], sample.labels[kept], groups)


def _require_comparable(samples: dict[str, Sample], class_count: int) -> None:
    for name, sample in samples.items():
        if sample.images.ndim != 4 or sample.images.dtype != np.uint8:
            raise TrapvineError(f"The {name} images must be uint8, with the axes NCHW.")
        if sample.images.shape[1] not in (1, 3):
            raise TrapvineError(f"The {name} images must have 1 or 3 channels, on axis 1.")
        if not len(sample.images) == len(sample.labels) == len(sample.groups):
            raise TrapvineError(f"The {name} set needs one label and one group for each image.")
        if not np.isin(sample.labels, range(class_count)).all():
            raise TrapvineError(f"The {name} labels must be numbers from 0 to {class_count - 1}.")
    suspect, trusted = samples.values()
    shape, trusted_shape = suspect.images.shape[1:], trusted.images.shape[1:]
    if shape != trusted_shape:
        raise TrapvineError(
            f"The suspect images have the shape {shape} and the trusted ones {trusted_shape}. "
            "Convert the trusted images to the suspect's size and channels."
        )
    if min(shape[1:]) < SMALLEST_SIDE:
        raise TrapvineError(f"The audit needs images of {SMALLEST_SIDE} pixels a side or more.")
    shared = np.intersect1d(suspect.labels, trusted.labels)
    for name, sample in samples.items():
        count = len(np.unique(sample.groups[np.isin(sample.labels, shared)]))
        if count < FEWEST_GROUPS:
            raise TrapvineError(
                f"The {name} set has {count} independent images in the classes that both sets "
                f"have, and a verdict needs {FEWEST_GROUPS}. Add images of the same classes."
            )


def in_batches(function: Callable[[np.ndarray], Tensor], images: np.ndarray) -> Tensor:
    """Apply `function` to a few images at a time, so that they are never all floats at once."""
    step = max(1, _PIXELS_PER_BATCH // images[0].size)
    return torch.cat([function(images[at : at + step]) for at in range(0, len(images), step)])


def shrink(images: np.ndarray, side: int) -> Tensor:
    """Floats in [0, 1], averaged down to at most `side` pixels each way."""
    floats = torch.from_numpy(images / np.float32(255))
    if max(images.shape[2:]) <= side:
        return floats
    height, width = (min(length, side) for length in images.shape[2:])
    return torch.nn.functional.adaptive_avg_pool2d(floats, (height, width))
