"""Turn the patterns that were found into a verdict, with its notes and its picture."""

import math
from dataclasses import dataclass

import numpy as np

from trapvine.audit.dataset.candidate import Certainty
from trapvine.audit.dataset.estimate import estimate_trigger
from trapvine.audit.dataset.images import UNLABELLED, ImageSet
from trapvine.audit.dataset.search import FEWEST_MEMBERS
from trapvine.audit.dataset.tally import LABEL_NOISE, Tally
from trapvine.audit.finding import Finding, Verdict

# The trials found patches and blended pictures on this many images: see docs/audit-data.md.
FEWEST_POISONED = 25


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


def conclude(suspect: ImageSet, tally: Tally, shard_count: int) -> DatasetFinding:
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
    suspect: ImageSet, tally: Tally, carriers: np.ndarray, smallest_rate: float
) -> tuple[Verdict, str]:
    if (certainty := tally.certainty.max()) >= Certainty.MEDIUM:
        reasons, counts = np.unique(tally.reasons[carriers], return_counts=True)
        found = " ".join(
            f"Each of {counts[at]:,} {'more ' * bool(rank)}images {reasons[at]}."
            for rank, at in enumerate(np.argsort(-counts, kind="stable"))
        )
        if certainty == Certainty.HIGH:
            return "flagged", found
        advice = "more trusted images" if tally.comparisons else "trusted images"
        return "inconclusive", f"{found} That may be harmless. Look at them, or give {advice}."
    sizes = np.bincount(suspect.labels[suspect.labels != UNLABELLED])
    if (sizes >= FEWEST_MEMBERS).sum() < 2:
        return "inconclusive", (
            "No fixed pattern was found. Other triggers show only in labelled images, with two "
            f"classes or more of at least {FEWEST_MEMBERS} images."
        )
    if smallest_rate > 0.1:
        return "inconclusive", (
            f"Nothing was found, but {len(suspect)} images are too few to rule a backdoor out."
        )
    return "clear", (
        f"A patch or a blended picture on {100 * smallest_rate:.2g}% of the images "
        f"({FEWEST_POISONED} of them) would have been found. Fainter triggers need more poison."
    )


def _further_notes(tally: Tally) -> list[str]:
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
            "is ordinary label noise, or classes that are alike, and nothing was removed for it."
        )
    return notes
