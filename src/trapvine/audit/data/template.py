"""Grow a small repeated window into the whole stamp, and match images against it."""

import numpy as np
import torch
from scipy import ndimage

from trapvine.audit.data.candidate import Candidate
from trapvine.audit.data.pool import Pool, Sample, in_batches

# The weight of a stamp that is eight times as common as its shifted copies. Natural ones get less.
BLATANT_WEIGHT = 8**2
_IMAGES_TO_COMPARE = 2000
_PIXELS_TO_COMPARE = 2**25
_RARE = 0.1
_SHIFTS = ((0, 1), (0, -1), (1, 0), (-1, 0))


def grow(pool: Pool, carriers: np.ndarray, window: np.ndarray) -> Candidate:
    """`carriers` (bool) are the images that share the content of `window` (HW, bool)."""
    template, shared, chance = _shared_pixels(pool.images, carriers, window)
    # A window across the stamp's edge brings in background, which other carriers will not have.
    rare = shared & (chance < _RARE)
    mask = rare if 2 * rare.sum() >= shared.sum() > window.sum() else shared
    ring = ndimage.binary_dilation(mask) & ~mask
    _, (rows, columns) = ndimage.distance_transform_edt(~mask, return_indices=True)
    continued = template[:, rows[ring], columns[ring]]

    def score(sample: Sample, shift: tuple[int, int] = (0, 0)) -> np.ndarray:
        """Below 0 by the distance from the stamp; for an exact match, the share with an edge."""
        inside, around = (
            [
                (at + step) % size
                for at, step, size in zip(part.nonzero(), shift, mask.shape, strict=True)
            ]
            for part in (mask, ring)
        )

        def score_batch(images: np.ndarray) -> torch.Tensor:
            distance = np.abs(images[..., *inside].astype(np.int16) - template[:, mask]).mean(
                (1, 2)
            )
            # A white sky holds a white square too, but no edge around it.
            edge = (images[..., *around] != continued).any(axis=1).sum(axis=1) + 1
            return torch.from_numpy(np.where(distance, -distance / 255, edge / (ring.sum() + 1)))

        return in_batches(score_batch, sample.images).numpy()

    scores = score(pool)
    threshold = float(np.median(scores[carriers]).clip(0) / 2)
    by_chance = np.median([(score(pool, shift) > threshold).sum() for shift in _SHIFTS])
    weight = ((scores > threshold).sum() / (by_chance + 3)) ** 2
    return Candidate(score, scores, {threshold: weight}, ndimage.binary_fill_holes(shared), True)


def _shared_pixels(
    images: np.ndarray, carriers: np.ndarray, window: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The carriers' median, the pixels by `window` where they all match it, and how others do."""
    count = min(_IMAGES_TO_COMPARE, _PIXELS_TO_COMPARE // images[0].size)
    examples, others = (images[np.flatnonzero(part)[:count]] for part in (carriers, ~carriers))
    template = np.sort(examples, axis=0)[len(examples) // 2]
    agrees = (examples == template).all(axis=1)
    chance = ((others == template).all(axis=1).sum(axis=0) + 1) / (len(others) + 1)

    def spread(agreed: np.ndarray) -> np.ndarray:
        allowed = agreed & (chance < 0.5) | window
        return ndimage.binary_propagation(window, np.ones((3, 3)), allowed)

    # Some carriers have the window's content by chance. They miss most of the rare pixels.
    rough = spread(agrees.mean(axis=0) > 0.6)
    matches = agrees[:, rough] @ -np.log(chance[rough])
    genuine = matches >= 0.8 * np.median(matches)
    return template, spread(agrees[genuine].all(axis=0)), chance
