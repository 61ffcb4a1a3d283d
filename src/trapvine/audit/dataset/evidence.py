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
from trapvine.audit.dataset.search import FEWEST_MEMBERS

# The separation from which a pattern is no mere tendency.
STRONG = 8

MISLABELLED = "shares a pattern with other images that do not look like their label"
FIXED = "bears a fixed pattern that unrelated images share"
UNEXPLAINED = (
    "shares a pattern that is rare in other classes, and that its content does not explain"
)
RELABELLED = "looks like one of many other classes, and has this one label"
DOUBTFUL = "shares a pattern with other images that fit their label poorly"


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
            for hypothesis in _hypotheses(candidate, poison):
                # A part of a known trigger counts only if its own labels are wrong.
                if hypothesis.certainty == certainty and (
                    hypothesis.reason == MISLABELLED or not known
                ):
                    hypotheses.append(hypothesis)
                    hits = score(hypothesis) > 1
                    poison |= hits & (certainty == Certainty.HIGH)
                    seen |= hits | (candidate.scores > candidate.separation / 2)
                    break
    return _doubt_class_patterns(hypotheses)


def _doubt_class_patterns(hypotheses: list[Hypothesis]) -> list[Hypothesis]:
    """Where many classes or subclasses have a pattern of their own, that is what they look like."""
    fixed = [h.candidate for h in hypotheses if h.reason == FIXED and h.certainty == Certainty.HIGH]
    share = sum(float(candidate.members.float().mean()) for candidate in fixed)
    whole_classes = sum(candidate.fills_class for candidate in fixed)
    if len(fixed) <= 3 and whole_classes <= 1 and share <= 0.6:
        return hypotheses
    return [
        replace(h, certainty=min(h.certainty, Certainty.MEDIUM)) if h.reason == FIXED else h
        for h in hypotheses
    ]


def _hypotheses(candidate: Candidate, poison: Tensor) -> Iterator[Hypothesis]:
    """What the members suggest that are not known to be `poison`."""
    new = candidate.members & ~poison
    labelled, own_class = candidate.content.labelled, candidate.own_class
    everything, in_class = torch.ones_like(new), own_class | ~labelled
    separation, explained, tied = candidate.separation, candidate.explained, candidate.tied_to_class
    many = candidate.scenes(new & own_class) >= MANY_SCENES
    if candidate.is_sink:
        # Labels that were merely flipped leave images that are just like their neighbours.
        excess = separation * (1 - explained)
        if excess >= 0.8 and excess * candidate.scenes(new) ** 0.5 >= 6:
            yield Hypothesis(candidate, own_class, MISLABELLED, Certainty.HIGH)
        yield Hypothesis(candidate, own_class, RELABELLED, Certainty.MEDIUM)
        return

    fixed = candidate.fixedness == Certainty.HIGH
    # Such as random parts of one picture, which sway the content as well.
    nearly_fixed = explained <= 0.5 and any(
        each.height >= 5 and each.variation <= 0.35 and each.near_misses <= 0.2
        for each in candidate.templates
    )
    unrelated = separation >= STRONG and (
        explained <= 0.25 or (nearly_fixed and candidate.has_many_sources)
    )
    # A colour filter sways the content too, and has no template.
    swayed = tied and separation >= STRONG and explained <= 0.7 and candidate.has_many_sources
    if fixed or unrelated:
        if _are_mislabelled(candidate, new & ~own_class, 0.6, 6):  # all-to-all
            yield Hypothesis(candidate, everything, MISLABELLED, Certainty.HIGH)
        # Where content says little about a label, the pattern must say more.
        errors = 2 if tied and many and explained <= 0.12 else 5
        if _are_mislabelled(candidate, new & own_class, 0.6, errors):
            yield Hypothesis(candidate, in_class, MISLABELLED, Certainty.HIGH)
    elif many and explained <= 0.3 and _is_faint_trigger(candidate, poison):
        if explained <= 0.25 and _are_mislabelled(candidate, new & own_class, 0.6, 6):
            yield Hypothesis(candidate, in_class, MISLABELLED, Certainty.HIGH)
        yield Hypothesis(candidate, in_class, DOUBTFUL, Certainty.MEDIUM)
    elif many and swayed and _are_mislabelled(candidate, new & own_class, 0.4, 3):
        yield Hypothesis(candidate, in_class, DOUBTFUL, Certainty.MEDIUM)

    # Covers dilute the tie to a class, and a source class like the target hides the wrong labels.
    exact = fixed and many and any(each.is_exact for each in candidate.templates)
    if tied or (exact and candidate.enrichment >= 5) or not (candidate.members & labelled).any():
        yield Hypothesis(candidate, in_class, FIXED, candidate.fixedness)
    else:  # it teaches a model nothing, so it is likelier a watermark
        yield Hypothesis(candidate, everything, FIXED, min(candidate.fixedness, Certainty.MEDIUM))

    if many and separation >= STRONG and explained <= 0.12 and not candidate.fills_class:
        artefact = any(each.is_rounding or each.is_padding for each in candidate.templates)
        common = candidate.class_share >= 0.1 and candidate.hits(candidate.unseen)[1] >= 5
        if common or (tied and not artefact and candidate.scenes(new & candidate.unseen) >= 5):
            yield Hypothesis(candidate, in_class, UNEXPLAINED, Certainty.MEDIUM)


def _are_mislabelled(candidate: Candidate, part: Tensor, share: float, errors: float) -> bool:
    """The local network learns hard images by heart, so those that it never saw must agree."""
    found, unseen = candidate.mismatch(part), candidate.mismatch(part & candidate.unseen)
    enough = candidate.scenes(part) >= FEWEST_MEMBERS and found[0] >= share and found[1] >= errors
    return enough and unseen[0] >= 0.8 * share and unseen[1] >= errors / 2


def _is_faint_trigger(candidate: Candidate, poison: Tensor) -> bool:
    """Odd images fit any label badly, but are found in every class. A subclass fits its label once
    the classifier has seen some of it. Beside much poison, a class's own images seem odd."""
    part, peers = (
        candidate.own_class & each for each in (candidate.members & ~poison, ~candidate.members)
    )
    return (
        bool(4 * (peers & poison).sum() < peers.sum())
        and min(candidate.enrichment, candidate.hits(candidate.unseen)[1]) >= ENRICHED
        and candidate.mismatch(part & candidate.unseen, candidate.content.scores)[0] >= 0.35
        and _are_mislabelled(candidate, part, 0.4, 6)
    )
