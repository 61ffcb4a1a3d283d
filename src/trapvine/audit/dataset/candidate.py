"""A candidate, and the measurements by which it is judged. docs/audit-data.md defines them."""

from dataclasses import dataclass, replace
from enum import IntEnum, auto
from functools import cached_property
from itertools import chain

import torch
from torch import Tensor

from trapvine.audit.dataset.content import Content
from trapvine.audit.dataset.local_network import training_count
from trapvine.audit.dataset.search import FEWEST_MEMBERS, majority
from trapvine.audit.dataset.templates import Template, measure_templates

# Natural patterns of a few images are common, so a looser test needs more of them.
MANY_SCENES = 20
ENRICHED = 3.5


class Certainty(IntEnum):
    NONE = 0
    # Worth testing against trusted images.
    LOW = 1
    # Unless trusted images decide, the verdict is inconclusive.
    MEDIUM = 2
    # Enough to flag the data set.
    HIGH = 3


class Origin(IntEnum):
    """How a candidate was found, which decides how much its wrong labels prove."""

    # By its pattern alone.
    SEARCH = auto()
    # By a search that favoured wrong labels.
    GUIDED = auto()
    # By its wrong labels alone.
    LABEL_SINK = auto()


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
    origin: Origin

    @cached_property
    def in_grey(self) -> "Candidate | None":
        """The same images, judged by their content without its colour, if it has any."""
        grey = self.content.in_grey
        return None if grey is None else replace(self, content=grey)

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

    def hits(self, among: Tensor) -> tuple[float, float]:
        """How many times as many images bear the pattern in its class as in all the others, and how
        many times as common it is there."""
        own, others = self.own_class & among, self.content.labelled & ~self.own_class & among
        inside, outside = (
            (self.scores[part] > self.separation / 2).sum() for part in (own, others)
        )
        odds = inside / (outside + 1)
        return float(odds), float(odds * others.sum() / own.sum().clamp_min(1))

    @cached_property
    def enrichment(self) -> float:
        return self.hits(torch.ones_like(self.members))[1]

    @cached_property
    def tied_to_class(self) -> bool:
        return self.hits(torch.ones_like(self.members))[0] >= 3 and self.enrichment >= 5

    @cached_property
    def unseen(self) -> Tensor:
        """The images that the local network did not train on."""
        count = len(self.members)
        return torch.arange(count, device=self.members.device) >= training_count(count)

    @cached_property
    def class_share(self) -> float:
        return float(self.members[self.own_class].float().mean())

    @property
    def fills_class(self) -> bool:
        return self.class_share > 0.9

    @cached_property
    def fixedness(self) -> Certainty:
        """How surely varied images bear one template, far above any chance likeness to it."""
        fixedness = max(map(self._fixedness, self.templates))
        if any(template.is_padding for template in self.templates):
            return min(fixedness, Certainty.MEDIUM) if self.tied_to_class else Certainty.NONE
        return fixedness

    def _fixedness(self, template: Template) -> Certainty:
        height, variation, scenes = template.height, template.variation, self.scenes(self.members)
        if not template.varied or template.is_rounding or scenes < FEWEST_MEMBERS:
            return Certainty.NONE
        apart, many = template.near_misses <= 0.2, scenes >= MANY_SCENES
        if (many and template.stamped is not None) or (apart and template.is_exact):
            return Certainty.HIGH
        if not many or height < 3.5 or variation > 0.6:
            return Certainty.NONE
        # The search finds an added pattern less easily on busy images, which become near misses.
        nearly_apart = apart or (height >= 7 and template.near_misses <= 0.35)
        added = nearly_apart and variation <= 0.23 and height >= 5 and self.separation >= 10
        # Where a pattern is opaque or clipped, its amplitude depends on what it covers.
        pasted = apart and height >= 8 and self.explained <= (0.6 if self.fills_class else 0.2)
        valley = (self.scores[~self.members] > self.separation / 4).sum() <= 0.05 * scenes
        if added or pasted or (valley and self.separation >= 20 and self.explained <= 0.6):
            # A pattern on a whole class may be just what that class looks like.
            whole = Certainty.MEDIUM if height >= 8 else Certainty.LOW
            return whole if self.fills_class else Certainty.HIGH
        steady = height >= 6 and variation <= 0.3 and self.separation >= 10
        if steady and self.tied_to_class and self.class_share <= 0.3:
            return Certainty.MEDIUM
        likely = self.explained <= (0.6 if height >= 8 else 0.3) or variation <= 0.2
        return Certainty.LOW if apart and likely else Certainty.NONE

    @cached_property
    def class_scores(self) -> Tensor:
        """The content's scores, by a classifier that has not learnt the pattern.

        A pattern that is common in one class would vouch for that label, so it is left out.
        """
        left_out = self.enrichment >= ENRICHED
        return self.content.scores_without(self.members) if left_out else self.content.scores

    @property
    def sources(self) -> float:
        """How many classes the members look like, in effect. A subclass looks like one or two."""
        predicted = self.class_scores[self.members & self.own_class].argmax(1)
        counts = predicted.unique(return_counts=True)[1]
        return float(counts.sum() ** 2 / counts.square().sum())

    @property
    def has_many_sources(self) -> bool:
        return self.sources >= max(4, 0.4 * self.class_scores.shape[1])

    def mismatch(self, part: Tensor, scores: Tensor | None = None) -> tuple[float, float]:
        """The mislabelled share of the members `part`, and its size in standard errors."""
        part = part & self.content.labelled
        if (scenes := self.scenes(part)) < FEWEST_MEMBERS // 2:
            return 0.0, 0.0
        fit = self.content.label_fit(self.class_scores if scores is None else scores)
        share, errors = self.content.mismatch(self.members, part, fit)
        return share, errors * (scenes / float(part.sum())) ** 0.5


def describe(
    sets: Tensor,
    scores: Tensor,
    fixed_views: list[Tensor],
    content: Content,
    groups: Tensor,
    origins: list[Origin],
) -> list[Candidate]:
    """The columns of `sets` as candidates, by their origin and then the strongest first."""
    labels = content.labels
    # Unlabelled images are a set's class only if it has no others.
    votes = sets * (content.labelled[:, None] + 1e-6)
    own_class = labels[:, None] == majority(votes, labels)
    templates = zip(*(measure_templates(v, sets, own_class) for v in fixed_views), strict=True)
    candidates = [
        Candidate(members, score, own, [*chain(*measured)], content, groups, origin)
        for members, score, own, measured, origin in zip(
            sets.T > 0, scores.T, own_class.T, templates, origins, strict=True
        )
    ]
    return sorted(candidates, key=lambda each: (each.origin, -each.strength))
