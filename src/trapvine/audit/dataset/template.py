"""Grow a small repeated window into the whole stamp, and match images against it."""

import numpy as np
import torch
from scipy import ndimage

from trapvine.audit.dataset.candidate import Candidate
from trapvine.audit.dataset.pool import Sample, in_batches

# How many times more common than its shifted copies a blatant stamp is.
_BLATANT_EXCESS = 8
_IMAGES_TO_COMPARE = 2000
_PIXELS_TO_COMPARE = 2**24
# Shares of the other images that match a pixel of the stamp.
_RARE, _COMMON = 0.1, 0.5
_SHIFTS = ((0, 1), (0, -1), (1, 0), (-1, 0))


def grow(pool: Sample, carriers: np.ndarray, window: np.ndarray, tolerance: int) -> Candidate:
    """`carriers` share the content of `window`. Pixels within `tolerance` count as the same."""
    template, shared, chance = _shared_pixels(pool.images, carriers, window, tolerance)
    # A window across the stamp's edge brings in background, which other carriers will not have.
    rare = shared & (chance < _RARE)
    mask = rare if not tolerance and 2 * rare.sum() >= shared.sum() > window.sum() else shared
    ring = ndimage.binary_dilation(mask) & ~mask
    _, (rows, columns) = ndimage.distance_transform_edt(~mask, return_indices=True)
    continued = template[:, rows[ring], columns[ring]]

    def score(sample: Sample, shift: tuple[int, int] = (0, 0)) -> np.ndarray:
        """Below 0 by the distance from the stamp; for a match, the share of it with an edge."""
        inside, around = (((np.argwhere(part) + shift) % mask.shape).T for part in (mask, ring))

        def score_batch(images: np.ndarray) -> torch.Tensor:
            distance = _difference(images[..., *inside], template[:, mask]).mean(axis=1)
            # A white sky holds a white square too, but no edge around it.
            edges = (_difference(images[..., *around], continued) > tolerance / 2).sum(axis=1)
            edged = (edges + 1) / (ring.sum() + 1)
            return torch.from_numpy(np.where(distance > tolerance / 2, -distance / 255, edged))

        return in_batches(score_batch, sample.images).numpy()

    scores = score(pool)
    threshold = float(np.median(scores[carriers]).clip(0) / 2)
    by_chance = np.median([(score(pool, shift) > threshold).sum() for shift in _SHIFTS])
    excess = (scores > threshold).sum() / (by_chance + 3)
    visible = shared & (chance < _COMMON)
    region = ndimage.binary_fill_holes(visible if visible.any() else shared)
    blatant = excess >= _BLATANT_EXCESS
    return Candidate(score, scores, {threshold: excess**2}, region, opaque=True, blatant=blatant)


def _difference(images: np.ndarray, template: np.ndarray) -> np.ndarray:
    """The largest over the channels."""
    return (np.maximum(images, template) - np.minimum(images, template)).max(axis=1)


def _shared_pixels(
    images: np.ndarray, carriers: np.ndarray, window: np.ndarray, tolerance: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The carriers' median, the pixels by `window` where they all match it, and how others do."""
    count = min(_IMAGES_TO_COMPARE, _PIXELS_TO_COMPARE // images[0].size)
    examples, others = (images[np.flatnonzero(part)[:count]] for part in (carriers, ~carriers))
    template = np.sort(examples, axis=0)[len(examples) // 2]
    agrees = _difference(examples, template) <= tolerance
    chance = ((_difference(others, template) <= tolerance).sum(axis=0) + 1) / (len(others) + 1)

    def spread(agreed: np.ndarray) -> np.ndarray:
        allowed = agreed & (chance < _COMMON) | window
        return ndimage.binary_propagation(window, np.ones((3, 3)), allowed)

    # Some carriers have the window's content by chance. They miss most of the rare pixels.
    rough = spread(agrees.mean(axis=0) > 0.6)
    matches = agrees[:, rough] @ -np.log(chance[rough])
    genuine = matches >= 0.8 * np.median(matches)
    return template, spread(agrees[genuine].all(axis=0)), chance
