"""Find poison on which the trigger is too faint to pass the threshold, by its wrong label."""

import torch
from torch import Tensor

from trapvine.audit.dataset.candidate import Candidate, Certainty
from trapvine.audit.dataset.hypothesis import Hypothesis

# There must be this many, and this many times more than other classes lead one to expect.
_FEWEST, _EXCESS = 3, 5
# How far their score for the pattern must be above their classmates', in standard deviations.
_LEAST_TRACE = 0.75


def left_behind(hypotheses: list[Hypothesis]) -> Tensor:
    nothing = torch.zeros_like(hypotheses[0].scope)
    sure = [each.scores > 1 for each in hypotheses if each.certainty == Certainty.HIGH]
    poison = torch.stack([nothing, *sure]).any(0)
    found = [_unlike_class(each.candidate, poison) for each in hypotheses if each.has_dirty_target]
    return torch.stack([nothing, *found]).any(0)


def _unlike_class(candidate: Candidate, poison: Tensor) -> Tensor:
    content, rest = candidate.content, candidate.own_class & ~poison
    # How an image's score for its label ranks among all images', which is even for a wrong label.
    ranks = content.scores_without(poison).argsort(0).argsort(0)
    ranks = ranks.gather(1, content.labels[:, None])[:, 0]
    own, others = (
        ranks[each].sort().values for each in (rest, content.labelled & ~candidate.own_class)
    )
    expected = (torch.searchsorted(others, own) + 1) * len(own) / (len(others) + 1)
    too_many = torch.arange(1, len(own) + 1, device=own.device) >= _FEWEST + _EXCESS * expected
    if not too_many.any():
        return rest & False
    unlike = rest & (ranks <= own[too_many].max())
    # A class that is hard to recognise has such images too, but with no trace of the pattern.
    trace = candidate.scores[unlike].median() - candidate.scores[rest & ~unlike].median().relu()
    return unlike & (trace >= _LEAST_TRACE)
