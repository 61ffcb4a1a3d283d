"""Tell a trigger from the harmless patterns that the search finds in any data set.

Images of one scene, of a subclass or in a picture frame share a pattern too. A trigger differs in
one of two ways: its images do not show their class, or it is the very same pattern on unrelated
images of one class. The thresholds are calibrated by trials, and have no exact null.
"""

from collections.abc import Iterator

import torch
from torch import Tensor

from trapvine.audit.dataset.candidate import ENRICHED, MANY_SCENES, Candidate, Certainty, Origin
from trapvine.audit.dataset.hypothesis import (
    DOUBTFUL,
    FIXED,
    MISLABELLED,
    RELABELLED,
    UNEXPLAINED,
    Hypothesis,
)
from trapvine.audit.dataset.search import FEWEST_MEMBERS

# The separation from which a pattern is no mere tendency.
STRONG = 8
# Images that all look like one other class may only be hard to tell from it.
_SEVERAL = 2.5


def hypotheses_for(candidate: Candidate, poison: Tensor) -> Iterator[Hypothesis]:
    """What the members suggest that are not known to be `poison`."""
    rules = {
        Origin.SEARCH: (_clear_pattern, _faint_pattern, _colour_filter, _fixed, _unexplained),
        Origin.GUIDED: (_guided,),
        Origin.LABEL_SINK: (_label_sink,),
    }
    for rule in rules[candidate.origin]:
        yield from rule(candidate, poison)


def further_trigger(candidate: Candidate, targets: Tensor, poison: Tensor) -> Hypothesis | None:
    """An attack may split its poison among triggers. In a known target, less evidence will do."""
    new = _new_in_class(candidate, poison) & targets
    if new.sum() <= (candidate.members & poison).sum() or not _is_unrelated(candidate):
        return None
    share, errors = candidate.mismatch(new)
    likely = candidate.enrichment >= 2 and share >= 0.4 and errors >= 2
    return _in_class(candidate, MISLABELLED, Certainty.HIGH) if likely else None


def _clear_pattern(candidate: Candidate, poison: Tensor) -> Iterator[Hypothesis]:
    if not _is_unrelated(candidate):
        return
    new, own_class = candidate.members & ~poison, candidate.own_class
    if _are_mislabelled(candidate, new & ~own_class, 0.6, 6):  # all-to-all
        yield Hypothesis(candidate, torch.ones_like(new), MISLABELLED, Certainty.HIGH)
    # Where content says little about a label, the pattern must say more.
    telling = candidate.tied_to_class and _many(candidate, poison) and candidate.explained <= 0.12
    if _are_mislabelled(candidate, new & own_class, 0.6, 2 if telling else 5):
        yield _in_class(candidate, MISLABELLED, Certainty.HIGH)


def _faint_pattern(candidate: Candidate, poison: Tensor) -> Iterator[Hypothesis]:
    if _is_unrelated(candidate) or candidate.explained > 0.3 or not _misfit(candidate, poison):
        return
    part = _new_in_class(candidate, poison)
    if candidate.explained <= 0.25 and _are_mislabelled(candidate, part, 0.6, 6):
        yield _in_class(candidate, MISLABELLED, Certainty.HIGH)
    yield _in_class(candidate, DOUBTFUL, Certainty.MEDIUM)


def _colour_filter(candidate: Candidate, poison: Tensor) -> Iterator[Hypothesis]:
    """A change of colour sways the content too, but not the content of the images in grey."""
    grey, part = candidate.in_grey, _new_in_class(candidate, poison)
    if grey is None or candidate.explained <= 0.25 or not _misfit(grey, poison):
        return
    if grey.explained <= 0.12 and _are_mislabelled(grey, part, 0.6, 6):
        if grey.sources >= _SEVERAL and _are_mislabelled(grey, part, 0.8, 6):
            yield _in_class(grey, MISLABELLED, Certainty.HIGH)
        yield _in_class(grey, DOUBTFUL, Certainty.MEDIUM)


def _guided(candidate: Candidate, poison: Tensor) -> Iterator[Hypothesis]:
    """A search for wrong labels finds hard images in any class, so these must all be wrong."""
    part = _new_in_class(candidate, poison)
    unexplained = candidate.explained <= 0.12 and _misfit(candidate, poison)
    if unexplained and candidate.sources >= _SEVERAL and _are_mislabelled(candidate, part, 0.9, 10):
        yield _in_class(candidate, MISLABELLED, Certainty.HIGH)


def _label_sink(candidate: Candidate, poison: Tensor) -> Iterator[Hypothesis]:
    # Labels that were merely flipped leave images that are just like their neighbours.
    excess = candidate.separation * (1 - candidate.explained)
    if excess >= 0.8 and excess * candidate.scenes(candidate.members & ~poison) ** 0.5 >= 6:
        yield Hypothesis(candidate, candidate.own_class, MISLABELLED, Certainty.HIGH)
    yield Hypothesis(candidate, candidate.own_class, RELABELLED, Certainty.MEDIUM)


def _fixed(candidate: Candidate, poison: Tensor) -> Iterator[Hypothesis]:
    fixedness = candidate.fixedness
    # Covers dilute the tie to a class, and a source class like the target hides the wrong labels.
    exact = fixedness == Certainty.HIGH and any(each.is_exact for each in candidate.templates)
    if (
        candidate.tied_to_class
        or (exact and _many(candidate, poison) and candidate.enrichment >= 5)
        or not (candidate.members & candidate.content.labelled).any()
    ):
        yield _in_class(candidate, FIXED, fixedness)
    else:  # it teaches a model nothing, so it is likelier a watermark
        everything = torch.ones_like(poison)
        yield Hypothesis(candidate, everything, FIXED, min(fixedness, Certainty.MEDIUM))


def _unexplained(candidate: Candidate, poison: Tensor) -> Iterator[Hypothesis]:
    strong = candidate.separation >= STRONG and candidate.explained <= 0.12
    if not strong or candidate.fills_class or not _many(candidate, poison):
        return
    artefact = any(each.is_rounding or each.is_padding for each in candidate.templates)
    common = candidate.class_share >= 0.1 and candidate.hits(candidate.unseen)[1] >= 5
    unseen = candidate.scenes(candidate.members & ~poison & candidate.unseen)
    if common or (candidate.tied_to_class and not artefact and unseen >= 5):
        yield _in_class(candidate, UNEXPLAINED, Certainty.MEDIUM)


def _in_class(candidate: Candidate, reason: str, certainty: Certainty) -> Hypothesis:
    scope = candidate.own_class | ~candidate.content.labelled
    return Hypothesis(candidate, scope, reason, certainty)


def _new_in_class(candidate: Candidate, poison: Tensor) -> Tensor:
    return candidate.members & candidate.own_class & ~poison


def _many(candidate: Candidate, poison: Tensor) -> bool:
    return candidate.scenes(_new_in_class(candidate, poison)) >= MANY_SCENES


def _is_unrelated(candidate: Candidate) -> bool:
    """Whether the pattern is plain to see, and owes nothing to what its images show."""
    # JPEG's rounding makes so many small sets that the labels of one look wrong by chance.
    few = candidate.scenes(candidate.members) < MANY_SCENES
    if few and any(each.is_rounding for each in candidate.templates):
        return False
    # Such as random parts of one picture, which sway the content as well.
    nearly_fixed = candidate.explained <= 0.5 and any(
        each.height >= 5 and each.variation <= 0.35 and each.near_misses <= 0.2
        for each in candidate.templates
    )
    return candidate.fixedness == Certainty.HIGH or (
        candidate.separation >= STRONG
        and (candidate.explained <= 0.25 or (nearly_fixed and candidate.has_many_sources))
    )


def _are_mislabelled(candidate: Candidate, part: Tensor, share: float, errors: float) -> bool:
    """The local network learns hard images by heart, so those that it never saw must agree."""
    found = candidate.mismatch(part)
    if candidate.scenes(part) < FEWEST_MEMBERS or found[0] < share or found[1] < errors:
        return False
    confirmed = candidate.mismatch(part & candidate.unseen)
    return confirmed[0] >= 0.8 * share and confirmed[1] >= errors / 2


def _misfit(candidate: Candidate, poison: Tensor) -> bool:
    """Odd images fit any label badly, but are found in every class. A subclass fits its label once
    the classifier has seen some of it. Beside much poison, a class's own images seem odd."""
    part, peers = _new_in_class(candidate, poison), candidate.own_class & ~candidate.members
    return (
        _many(candidate, poison)
        and bool(4 * (peers & poison).sum() < peers.sum())
        and min(candidate.enrichment, candidate.hits(candidate.unseen)[1]) >= ENRICHED
        and candidate.mismatch(part & candidate.unseen, candidate.content.scores)[0] >= 0.35
        and _are_mislabelled(candidate, part, 0.4, 6)
    )
