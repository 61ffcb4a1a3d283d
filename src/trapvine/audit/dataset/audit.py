"""The audit of a data set, which is scanned a shard at a time."""

import math

import numpy as np
import torch

from trapvine.audit.dataset.images import ImageSet
from trapvine.audit.dataset.tally import Tally
from trapvine.audit.dataset.verdict import DatasetFinding, conclude
from trapvine.audit.dataset.views import searched_whole
from trapvine.core.errors import TrapvineError
from trapvine.core.progress import log
from trapvine.core.seeds import derive_seed

FEWEST_IMAGES = 20
# These bound the memory, whatever the size of the data set.
_SHARD_IMAGES, _SHARD_CLASSES, _MOST_TRUSTED = 62_000, 400, 5000
_CARRIED_OVER = 200


def audit_images(
    suspect: ImageSet, trusted: ImageSet | None, seed: int, level: float, device: torch.device | str
) -> DatasetFinding:
    if len(suspect) < FEWEST_IMAGES:
        raise TrapvineError(f"The audit needs {FEWEST_IMAGES} images or more, not {len(suspect)}.")
    if not 0 < level < 1:
        raise TrapvineError(f"The level must lie between 0 and 1, not {level}.")
    rng, tally = np.random.default_rng(derive_seed(seed, "shards")), Tally(len(suspect))
    trusted = _like(suspect, trusted, rng) if trusted else None
    size = _SHARD_IMAGES if searched_whole(suspect) else _SHARD_IMAGES // 2  # for a second view
    shards = _shards(suspect.labels, size - len(trusted or ()), rng)

    def audit_shard(rows: np.ndarray) -> None:
        # Poison from other shards helps the search to find the same trigger here.
        known = np.flatnonzero(tally.scores > 1)
        rows = np.union1d(rows, rng.permutation(known)[:_CARRIED_OVER])
        pool = suspect.subset(rows).joined(trusted) if trusted else suspect.subset(rows)
        tally.add(rows, pool, seed, level / len(shards), torch.device(device))

    clean_so_far = []
    for number, rows in enumerate(shards, 1):
        log.info("Auditing part %d of %d: %s images", number, len(shards), f"{len(rows):,}")
        audit_shard(rows)
        clean_so_far += [] if (tally.scores > 1).any() else [rows]
    for rows in clean_so_far if (tally.scores > 1).any() else []:
        audit_shard(rows)
    return conclude(suspect, tally, len(shards))


def _like(suspect: ImageSet, trusted: ImageSet, rng: np.random.Generator) -> ImageSet:
    """A sample of the trusted images, at the suspect's size if it has only one."""
    if suspect.classes and trusted.classes and not set(suspect.classes) & set(trusted.classes):
        raise TrapvineError(
            f"The trusted set has none of the suspect's classes, such as {suspect.classes[0]!r}. "
            "Give both the same class names, as folder names or in classes.txt."
        )
    sample = trusted.subset(np.sort(rng.permutation(len(trusted))[:_MOST_TRUSTED]))
    return (
        sample.resized(suspect.usual_shape)
        if len(np.unique(suspect.shapes, axis=0)) == 1
        else sample
    )


def _shards(labels: np.ndarray, size: int, rng: np.random.Generator) -> list[np.ndarray]:
    """Rising positions. Poison gathers in one class, so classes are kept whole where they fit."""
    class_count = len(np.unique(labels))
    count = max(math.ceil(len(labels) / size), math.ceil(class_count / _SHARD_CLASSES))
    order = np.lexsort((rng.random(len(labels)), labels))
    blocks = np.array_split(order, 10 * count)
    return [np.sort(np.concatenate(blocks[first::count])) for first in range(count)]
