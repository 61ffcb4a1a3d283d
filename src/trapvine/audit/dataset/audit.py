"""The audit of a data set: scan it a shard at a time, and turn the patterns into a verdict."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from trapvine.audit.dataset.estimate import estimate_trigger
from trapvine.audit.dataset.evidence import Certainty
from trapvine.audit.dataset.images import UNLABELLED, ImageSet
from trapvine.audit.dataset.scan import scan
from trapvine.audit.dataset.trusted import Comparison, compare
from trapvine.audit.dataset.views import searched_whole
from trapvine.audit.finding import Finding, Verdict
from trapvine.core.errors import TrapvineError
from trapvine.core.progress import log
from trapvine.core.seeds import derive_seed

FEWEST_IMAGES = 20
# The trials found patches and blended pictures on this many images: see docs/audit-data.md.
FEWEST_POISONED = 25
LABEL_NOISE = "does not look like its label, and shares no pattern"
# These bound the memory, whatever the size of the data set.
_SHARD_IMAGES, _SHARD_CLASSES, _MOST_TRUSTED = 62_000, 400, 5000
_CARRIED_OVER = 200


@dataclass(frozen=True, kw_only=True)
class DatasetFinding(Finding):
    """Each array but the pictures has an entry for each suspect image."""

    # Higher is more suspect, and above 1 is removed.
    scores: np.ndarray
    # Why an image is removed or doubtful, or "".
    reasons: np.ndarray
    # The smallest share of the images on which a patch or a blended picture would be found.
    smallest_rate: float

    @property
    def removed(self) -> np.ndarray:
        return self.scores > 1


class _Tally:
    """What the scans of the shards have found so far."""

    def __init__(self, count: int) -> None:
        self.scores, self.reasons = np.zeros(count, np.float32), np.full(count, "", object)
        # For each image, the certainty of the surest pattern that it bears, or -1.
        self.certainty = np.full(count, -1)
        self.comparisons: list[Comparison] = []

    def add(
        self, rows: np.ndarray, pool: ImageSet, seed: int, level: float, device: torch.device
    ) -> None:
        """`pool` holds the suspect images at `rows`, and then any trusted ones."""
        found, own = scan(pool, seed, device), slice(len(rows))
        certainties = [pattern.certainty for pattern in found.patterns]
        if len(pool) > len(rows):
            comparison = compare(found, pool.labels, np.arange(len(pool)) >= len(rows), level)
            certainties = comparison.certainties
            if (self.scores[rows] <= 1).all():  # known poison in the pool would bias the test
                self.comparisons.append(comparison)
        self.scores[rows] = np.maximum(self.scores[rows], found.suspicion[own] / 2)
        self.reasons[rows[found.label_noise[own] & (self.certainty[rows] < 0)]] = LABEL_NOISE
        for pattern, certainty in zip(found.patterns, certainties, strict=True):
            scores = pattern.scores[own]
            hits = rows[(scores > 1) & (self.certainty[rows] < certainty)]
            self.certainty[hits] = certainty
            if certainty >= Certainty.MEDIUM:
                self.reasons[hits] = pattern.reason
            if certainty < Certainty.HIGH:  # squeezed below 1, and lower for a weaker pattern
                scores = (0.7 + 0.1 * certainty) * np.tanh(scores) * (scores > 1)
            self.scores[rows] = np.maximum(self.scores[rows], scores)


def audit_images(
    suspect: ImageSet, trusted: ImageSet | None, seed: int, level: float, device: torch.device | str
) -> DatasetFinding:
    if len(suspect) < FEWEST_IMAGES:
        raise TrapvineError(f"The audit needs {FEWEST_IMAGES} images or more, not {len(suspect)}.")
    rng, tally = np.random.default_rng(derive_seed(seed, "shards")), _Tally(len(suspect))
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
    return _conclude(suspect, tally, len(shards))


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


def _conclude(suspect: ImageSet, tally: _Tally, shard_count: int) -> DatasetFinding:
    certainty, labelled = tally.certainty.max(), suspect.labels != UNLABELLED
    carriers = tally.certainty == max(certainty, 0)
    counts = np.bincount(suspect.labels[carriers & labelled], minlength=len(suspect.classes))
    ranked = np.argsort(-counts, kind="stable")
    smallest_rate = min(FEWEST_POISONED / len(suspect), 1)
    verdict, note = _verdict(suspect, tally, carriers, smallest_rate)
    p_values = [shard_count * each.p_value for each in tally.comparisons]
    trigger, mask = estimate_trigger(suspect, carriers)
    return DatasetFinding(
        verdict=verdict,
        p_value=min(1, *p_values) if p_values else math.nan,
        trigger=trigger,
        mask=mask,
        class_scores=counts.astype(float),
        affected=[int(number) for number in ranked if 10 * counts[number] > counts.max()],
        notes=[note, *_further_notes(tally)],
        scores=tally.scores,
        reasons=tally.reasons,
        smallest_rate=smallest_rate,
    )


def _verdict(
    suspect: ImageSet, tally: _Tally, carriers: np.ndarray, smallest_rate: float
) -> tuple[Verdict, str]:
    if (certainty := tally.certainty.max()) >= Certainty.MEDIUM:
        reasons, counts = np.unique(tally.reasons[carriers], return_counts=True)
        found = f"Each of {counts.max():,} images {reasons[counts.argmax()]}."
        if certainty == Certainty.HIGH:
            return "flagged", found
        advice = "more trusted images" if tally.comparisons else "trusted images"
        return "inconclusive", f"{found} That may be harmless. Look at them, or give {advice}."
    if len(np.unique(suspect.labels[suspect.labels != UNLABELLED])) < 2:
        return "inconclusive", (
            "No fixed pattern was found. Other triggers show only in images with labels, of two "
            "classes or more."
        )
    if smallest_rate > 0.1:
        return "inconclusive", (
            f"Nothing was found, but {len(suspect)} images are too few to rule a backdoor out."
        )
    return "clear", (
        f"A patch or a blended picture on {100 * smallest_rate:.2g}% of the images "
        f"({FEWEST_POISONED} of them) would have been found. Fainter triggers need more poison."
    )


def _further_notes(tally: _Tally) -> list[str]:
    notes = []
    if any(each.pipelines_differ for each in tally.comparisons):
        notes.append(
            "The trusted images differ from the suspect's in brightness, sharpness or compression, "
            "as another pipeline's would. Nothing was removed for that."
        )
    if poisoned := max((each.poisoned for each in tally.comparisons), default=0):
        notes.append(f"The trusted set has {poisoned:,} such images too, so it is not clean.")
    if noisy := int((tally.reasons == LABEL_NOISE).sum()):
        notes.append(
            f"At least {noisy:,} images plainly look like another class and share no pattern. That "
            "is ordinary label noise, and nothing was removed for it."
        )
    return notes
