"""Tell a trigger from the harmless patterns that the search finds in any data set.

Images of one scene, of a subclass or in a picture frame share a pattern too. A trigger differs in
one of two ways: its images do not show their class, or it is the very same pattern on unrelated
images of one class. The thresholds are calibrated by trials, and have no exact null.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property

import torch
from torch import Tensor

from trapvine.audit.dataset.content import Content
from trapvine.audit.dataset.search import FEWEST_MEMBERS, majority
from trapvine.audit.dataset.templates import Template, measure_templates

MISLABELLED = "shares a pattern with other images that do not look like their label"
FIXED = "bears a fixed pattern that unrelated images share"
UNEXPLAINED = (
    "shares a pattern that is rare in other classes, and that its content does not explain"
)
RELABELLED = "looks like one of many other classes, and has this one label"
DOUBTFUL = "shares a faint pattern with other images that look unlike their label"

# Natural patterns of a few images are common, so a looser test needs more of them.
_MANY_SCENES = 20
_ENRICHED = 3.5


class Certainty(IntEnum):
    NONE = 0
    # Worth testing against trusted images.
    LOW = 1
    # Unless trusted images decide, the verdict is inconclusive.
    MEDIUM = 2
    # Enough to flag the data set.
    HIGH = 3


@dataclass(frozen=True)
class Candidate:
    """A set of images, and each image's standardised score for the pattern that they share."""

    members: Tensor
    scores: Tensor
    # The images of the members' most common class.
    own_class: Tensor
    templates: list[Template]
    content: Content
    groups: Tensor
    # Whether it was chosen for its wrong labels alone, by `label_sink`.
    is_sink: bool

    def scenes(self, images: Tensor) -> int:
        return len(self.groups[images].unique())

    @cached_property
    def separation(self) -> float:
        return float(self.scores[self.members].mean())

    @cached_property
    def explained(self) -> float:
        """The share of the members' score that their nearest neighbours in content have too."""
        nearby = self.scores[self.content.neighbours[self.members]].mean()
        anywhere = self.scores.mean()
        return float((nearby - anywhere) / (self.separation - anywhere + 1e-6))

    @cached_property
    def strength(self) -> float:
        size = float((self.members & self.own_class).sum())
        return self.separation * max(1 - self.explained, 0.2) * size**0.5

    @cached_property
    def _hits(self) -> tuple[float, float, float]:
        """The pattern's images in its class and in the others, and the ratio of those classes."""
        hits, others = self.scores > self.separation / 2, self.content.labelled & ~self.own_class
        inside, outside = (float((hits & part).sum()) for part in (self.own_class, others))
        return inside, outside, float(others.sum() / self.own_class.sum())

    @property
    def enrichment(self) -> float:
        """How many times as common the pattern is in its class as in the others."""
        inside, outside, sizes = self._hits
        return inside * sizes / (outside + 1)

    @property
    def tied_to_class(self) -> bool:
        inside, outside, _ = self._hits
        return inside >= 3 * outside and self.enrichment >= 5

    @cached_property
    def class_share(self) -> float:
        return float(self.members[self.own_class].float().mean())

    @property
    def fills_class(self) -> bool:
        return self.class_share > 0.9

    @cached_property
    def fixedness(self) -> Certainty:
        """How surely varied images bear one template, far above any chance likeness to it."""
        return max(map(self._fixedness, self.templates))

    def _fixedness(self, template: Template) -> Certainty:
        height, variation, scenes = template.height, template.variation, self.scenes(self.members)
        if not template.varied or template.is_artefact or scenes < FEWEST_MEMBERS:
            return Certainty.NONE
        apart, many = template.near_misses <= 0.15, scenes >= _MANY_SCENES
        if (many and template.stamped is not None) or (
            apart and height >= 15 and variation <= 0.06
        ):
            return Certainty.HIGH
        if not many or height < 3.5 or variation > 0.6:
            return Certainty.NONE
        added = apart and height >= 5 and variation <= 0.2 and self.separation >= 10
        # Where a pattern is opaque or clipped, its amplitude depends on what it covers.
        pasted = apart and height >= 8 and self.explained <= (0.6 if self.fills_class else 0.2)
        valley = (self.scores[~self.members] > self.separation / 4).sum() <= 0.05 * scenes
        if added or pasted or (valley and self.separation >= 20 and self.explained <= 0.6):
            # A pattern on a whole class may be just what that class looks like.
            whole = Certainty.MEDIUM if height >= 8 else Certainty.LOW
            return whole if self.fills_class else Certainty.HIGH
        likely = self.explained <= (0.6 if height >= 8 else 0.3) or variation <= 0.2
        return Certainty.LOW if apart and likely else Certainty.NONE

    @cached_property
    def label_fit(self) -> Tensor:
        """Each image's score for its own label, by a classifier that has not learnt the pattern.

        A pattern that is common in one class would vouch for that label, so it is left out.
        """
        content, left_out = self.content, self.enrichment >= _ENRICHED
        return content.label_fit(
            content.scores_without(self.members) if left_out else content.scores
        )

    def mismatch(self, part: Tensor) -> tuple[float, float]:
        """The mislabelled share of the members `part`, and its size in standard errors."""
        part = part & self.content.labelled
        if (scenes := self.scenes(part)) < FEWEST_MEMBERS:
            return 0.0, 0.0
        share, errors = self.content.mismatch(self.members, part, self.label_fit)
        return share, errors * (scenes / float(part.sum())) ** 0.5


@dataclass(frozen=True)
class Lead:
    """A candidate that may be a trigger."""

    candidate: Candidate
    # The images that are poison if they bear the pattern. In other classes, they are covers.
    scope: Tensor
    reason: str
    certainty: Certainty


def describe(
    sets: Tensor,
    scores: Tensor,
    fixed_views: list[Tensor],
    content: Content,
    groups: Tensor,
    sink: Tensor,
) -> list[Candidate]:
    """The columns of `sets` as candidates, the strongest first."""
    labels = content.labels
    # Unlabelled images are a set's class only if it has no others.
    votes = sets * (content.labelled[:, None] + 1e-6)
    own_class = labels[:, None] == majority(votes, labels)
    templates = zip(*(measure_templates(v, sets, own_class) for v in fixed_views), strict=True)
    candidates = [
        Candidate(members, score, own, list(measured), content, groups, members.equal(sink))
        for members, score, own, measured in zip(
            sets.T > 0, scores.T, own_class.T, templates, strict=True
        )
    ]
    return sorted(candidates, key=lambda candidate: -candidate.strength)


def find_leads(candidates: list[Candidate], score: Callable[[Lead], Tensor]) -> list[Lead]:
    """One lead for each pattern. A `score` above 1 marks a lead's poison."""
    leads: list[Lead] = []
    poison = torch.zeros_like(candidates[0].members)
    # Covers bear a pattern too, and must not be taken for another.
    seen = poison.clone()
    for certainty in Certainty.HIGH, Certainty.MEDIUM, Certainty.LOW:
        for candidate in candidates:
            known = (seen & candidate.members).sum() > 0.3 * candidate.members.sum()
            if known and certainty < Certainty.HIGH:
                continue
            for lead in _leads(candidate, candidate.members & ~poison):
                # A part of a known trigger counts only if its own labels are wrong.
                if lead.certainty == certainty and (lead.reason == MISLABELLED or not known):
                    leads.append(lead)
                    hits = score(lead) > 1
                    poison |= hits & (certainty == Certainty.HIGH)
                    seen |= hits | (candidate.scores > candidate.separation / 2)
                    break
    # Where several classes each have a pattern of their own, that is what tells them apart.
    whole = [lead.reason == FIXED and lead.candidate.fills_class for lead in leads]
    if sum(whole) > 1:
        leads = [
            replace(lead, certainty=min(lead.certainty, Certainty.MEDIUM)) if fills else lead
            for lead, fills in zip(leads, whole, strict=True)
        ]
    return leads


def _leads(candidate: Candidate, new: Tensor) -> Iterator[Lead]:
    """What the members that are `new` suggest."""
    labelled, own_class = candidate.content.labelled, candidate.own_class
    explained, tied = candidate.explained, candidate.tied_to_class
    fixed = candidate.fixedness == Certainty.HIGH
    everything, in_class = torch.ones_like(new), own_class | ~labelled
    many = candidate.scenes(new & own_class) >= _MANY_SCENES
    artefact = any(template.is_artefact for template in candidate.templates)
    unexplained = candidate.separation >= 8 and explained <= 0.12 and many
    striking = unexplained and tied and not artefact

    if candidate.is_sink:
        if many:
            # Labels that were merely flipped leave images that are just like their neighbours.
            excess = candidate.separation * (1 - explained)
            if excess >= 0.8 and excess * candidate.scenes(new) ** 0.5 >= 6:
                yield Lead(candidate, own_class, MISLABELLED, Certainty.HIGH)
            yield Lead(candidate, own_class, RELABELLED, Certainty.MEDIUM)
        return
    # Blurred or odd images fit any label badly, but they are found in every class.
    distinct = candidate.separation >= 8 or (many and candidate.enrichment >= _ENRICHED)
    if fixed or (distinct and explained <= 0.3):
        share, errors = candidate.mismatch(new & ~own_class)
        if share >= 0.6 and errors >= 6 and candidate.separation >= 8:  # all-to-all
            yield Lead(candidate, everything, MISLABELLED, Certainty.HIGH)
        share, errors = candidate.mismatch(new & own_class)
        # Where content says little about a label, the pattern must say more.
        if share >= 0.6 and errors >= (2 if striking else 5) and (fixed or explained <= 0.25):
            yield Lead(candidate, in_class, MISLABELLED, Certainty.HIGH)
        elif share >= 0.4 and errors >= 6 and many and candidate.enrichment >= _ENRICHED:
            yield Lead(candidate, in_class, DOUBTFUL, Certainty.MEDIUM)
    if tied or not (candidate.members & labelled).any():
        yield Lead(candidate, in_class, FIXED, candidate.fixedness)
    else:  # it teaches a model nothing, so it is likelier a watermark
        yield Lead(candidate, everything, FIXED, min(candidate.fixedness, Certainty.MEDIUM))
    common = unexplained and candidate.class_share >= 0.1 and candidate.enrichment >= 5
    if (striking or common) and not candidate.fills_class:
        yield Lead(candidate, in_class, UNEXPLAINED, Certainty.MEDIUM)
