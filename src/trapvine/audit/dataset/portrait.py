"""Describe a tested candidate: what it looks like, and which classes carry it."""

import numpy as np
from scipy import ndimage

from trapvine.audit.dataset.pool import Pool
from trapvine.audit.dataset.verdict import Outcome

_IMAGES_TO_AVERAGE = 2000
# A class is named if its excess of hits is at least this share of the largest.
_NAMED_SHARE = 0.2


def picture(pool: Pool, outcome: Outcome) -> tuple[np.ndarray, np.ndarray]:
    """The trigger (CHW, in [0, 1]) and its pixels (HW).

    A patch is the mean of the hits. A whole-image pattern is their difference from the other
    images, stretched around mid-grey.
    """
    region, hits = outcome.candidate.region, outcome.hits
    carriers = _mean(pool.images, hits)
    if outcome.candidate.opaque:
        return carriers * region, region
    # Kept labels say what the carriers looked like before. Flipped ones do not, and fit worse.
    labels, counts = np.unique(pool.labels[hits], return_counts=True)
    same_classes = sum(
        count / hits.sum() * _mean(pool.images, ~hits & (pool.labels == label))
        for label, count in zip(labels, counts, strict=True)
    )
    differences = carriers - same_classes, carriers - _mean(pool.images, ~hits)
    difference = min(differences, key=lambda option: np.abs(option).sum()).astype(np.float32)
    if region.all():
        difference -= np.median(difference)
        return 0.5 + difference / (2 * np.abs(difference).max() + 1e-6), region
    strength = np.abs(difference).max(axis=0)
    strong = strength >= strength[region].max() / 3
    mask = ndimage.binary_propagation(strong & region, np.ones((3, 3)), strong)
    return carriers * mask, ndimage.binary_fill_holes(mask)


def _mean(images: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    some = images[np.flatnonzero(chosen)[:_IMAGES_TO_AVERAGE]]
    return some.sum(axis=0, dtype=np.float32) / (255 * max(len(some), 1))


def affected_classes(
    pool: Pool, hits: np.ndarray, class_count: int
) -> tuple[np.ndarray, list[int]]:
    """Each class's share of hits in the suspect set less that in the trusted set, and the worst."""

    def count(chosen: np.ndarray) -> np.ndarray:
        return np.bincount(pool.labels[chosen], minlength=class_count)

    suspect, trusted = (
        count(hits & part) / count(part).clip(1) for part in (~pool.trusted, pool.trusted)
    )
    excess = (suspect - trusted).clip(0)
    order = np.argsort(-excess, kind="stable")
    return excess, order[excess[order] > _NAMED_SHARE * excess.max()].tolist()
