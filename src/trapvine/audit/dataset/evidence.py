"""Tell a trigger from the harmless patterns that the search finds in any data set.

Images of one scene, of a subclass or in a picture frame share a pattern too. A trigger differs in
one of two ways: its images do not show their class, or it is the very same pattern on unrelated
images of one class. The thresholds are calibrated by trials, and have no exact null.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from trapvine.audit.dataset.candidate import ENRICHED, MANY_SCENES, Candidate, Certainty

MISLABELLED = "shares a pattern with other images that do not look like their label"
FIXED = "bears a fixed pattern that unrelated images share"
UNEXPLAINED = (
    "shares a pattern that is rare in other classes, and that its content does not explain"
)
RELABELLED = "looks like one of many other classes, and has this one label"
DOUBTFUL = "shares a faint pattern with other images that look unlike their label"


@dataclass(frozen=True)
class Hypothesis:
    """That a candidate is a trigger."""

    candidate: Candidate
    # The images that are poison if they bear the pattern. In other classes, they are covers.
    scope: Tensor
    reason: str
    certainty: Certainty


def find_hypotheses(
    candidates: list[Candidate], score: Callable[[Hypothesis], Tensor]
) -> list[Hypothesis]:
    """One hypothesis for each pattern. A `score` above 1 marks a hypothesis's poison."""
    hypotheses: list[Hypothesis] = []
    poison = torch.zeros_like(candidates[0].members)
    # Covers bear a pattern too, and must not be taken for another.
    seen = poison.clone()
    for certainty in Certainty.HIGH, Certainty.MEDIUM, Certainty.LOW:
        for candidate in candidates:
            known = (seen & candidate.members).sum() > 0.3 * candidate.members.sum()
            if known and (certainty < Certainty.HIGH or candidate.is_sink):
                continue
            for hypothesis in _hypotheses(candidate, candidate.members & ~poison):
                # A part of a known trigger counts only if its own labels are wrong.
                if hypothesis.certainty == certainty and (
                    hypothesis.reason == MISLABELLED or not known
                ):
                    hypotheses.append(hypothesis)
                    hits = score(hypothesis) > 1
                    poison |= hits & (certainty == Certainty.HIGH)
                    seen |= hits | (candidate.scores > candidate.separation / 2)
                    break
    # Where several classes each have a pattern of their own, that is what tells them apart.
    whole = [
        hypothesis.reason == FIXED and hypothesis.candidate.fills_class for hypothesis in hypotheses
    ]
    if sum(whole) > 1:
        hypotheses = [
            replace(hypothesis, certainty=min(hypothesis.certainty, Certainty.MEDIUM))
            if fills
            else hypothesis
            for hypothesis, fills in zip(hypotheses, whole, strict=True)
        ]
    return hypotheses


def _hypotheses(candidate: Candidate, new: Tensor) -> Iterator[Hypothesis]:
    """What the members that are `new` suggest."""
    labelled, own_class = candidate.content.labelled, candidate.own_class
    explained, tied = candidate.explained, candidate.tied_to_class
    fixed = candidate.fixedness == Certainty.HIGH
    everything, in_class = torch.ones_like(new), own_class | ~labelled
    many = candidate.scenes(new & own_class) >= MANY_SCENES
    artefact = any(template.is_artefact for template in candidate.templates)
    unexplained = candidate.separation >= 8 and explained <= 0.12 and many
    unexplained_in_class = unexplained and tied and not artefact

    if candidate.is_sink:
        if many:
            # Labels that were merely flipped leave images that are just like their neighbours.
            excess = candidate.separation * (1 - explained)
            if excess >= 0.8 and excess * candidate.scenes(new) ** 0.5 >= 6:
                yield Hypothesis(candidate, own_class, MISLABELLED, Certainty.HIGH)
            yield Hypothesis(candidate, own_class, RELABELLED, Certainty.MEDIUM)
        return
    # Blurred or odd images fit any label badly, but they are found in every class.
    distinct = candidate.separation >= 8 or (many and candidate.enrichment >= ENRICHED)
    if fixed or (distinct and explained <= 0.3):
        share, errors = candidate.mismatch(new & ~own_class)
        if share >= 0.6 and errors >= 6 and candidate.separation >= 8:  # all-to-all
            yield Hypothesis(candidate, everything, MISLABELLED, Certainty.HIGH)
        share, errors = candidate.mismatch(new & own_class)
        # Where content says little about a label, the pattern must say more.
        if (
            share >= 0.6
            and errors >= (2 if unexplained_in_class else 5)
            and (fixed or explained <= 0.25)
        ):
            yield Hypothesis(candidate, in_class, MISLABELLED, Certainty.HIGH)
        elif share >= 0.4 and errors >= 6 and many and candidate.enrichment >= ENRICHED:
            yield Hypothesis(candidate, in_class, DOUBTFUL, Certainty.MEDIUM)
    if tied or not (candidate.members & labelled).any():
        yield Hypothesis(candidate, in_class, FIXED, candidate.fixedness)
    else:  # it teaches a model nothing, so it is likelier a watermark
        yield Hypothesis(candidate, everything, FIXED, min(candidate.fixedness, Certainty.MEDIUM))
    common = unexplained and candidate.class_share >= 0.1 and candidate.enrichment >= 5
    if (unexplained_in_class or common) and not candidate.fills_class:
        yield Hypothesis(candidate, in_class, UNEXPLAINED, Certainty.MEDIUM)
