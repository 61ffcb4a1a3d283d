"""Estimate a trigger's picture, at the images' own size."""

import numpy as np

from trapvine.audit.dataset.images import ImageSet
from trapvine.data.images import Shape

_MOST_IMAGES, _MOST_VALUES, _LONGEST_SIDE = 300, 2**25, 512
# A pattern on more of the image than this is shown as a difference, and not as a patch.
_LARGEST_PATCH = 1 / 8


def estimate_trigger(images: ImageSet, carriers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The picture (CHW, in [0, 1]) and its pixels (HW, bool). `carriers` marks who bears it."""
    shape = fit_within(images.usual_shape, _LONGEST_SIDE)
    if carriers.all() or not carriers.any():
        return np.zeros(shape, np.float32), np.zeros(shape[1:], bool)
    inside, outside = (
        _sample(images, np.flatnonzero(each), shape) for each in (carriers, ~carriers)
    )
    difference = inside.mean(0) - outside.mean(0)
    # A patch's pixels hardly vary between its carriers, which makes them stand out here.
    significance = (np.abs(difference) / (inside.std(0) / np.sqrt(len(inside)) + 0.5)).max(0)
    mask = significance > max(3, significance.max() / 2)
    if 0 < mask.mean() <= _LARGEST_PATCH:
        return np.median(inside, 0) * mask / 255, mask
    return 0.5 + difference / (2 * np.abs(difference).max() + 1e-6), mask


def fit_within(shape: Shape, longest: int) -> Shape:
    channels, height, width = shape
    scale = min(1, longest / max(height, width))
    return channels, max(1, round(scale * height)), max(1, round(scale * width))


def _sample(images: ImageSet, positions: np.ndarray, shape: Shape) -> np.ndarray:
    count = min(_MOST_IMAGES, _MOST_VALUES // int(np.prod(shape)))
    chosen = positions[:: 1 + len(positions) // count]
    return np.array(list(images.resized(shape).stream(chosen)), np.float32)
