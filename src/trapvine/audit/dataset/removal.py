"""Choose which images to remove for a hypothesis: all of its poison, and few clean images."""

import torch
from scipy.special import ndtri
from torch import Tensor

from trapvine.audit.dataset.candidate import Candidate
from trapvine.audit.dataset.search import FEWEST_MEMBERS

# The clean images that one trigger may cost: of all the images, and of its own class.
_LOSS_OVERALL, _LOSS_IN_CLASS = 0.005, 0.1
# The separation at which a threshold costs no clean images.
_PLAIN = 20


def removal_scores(candidate: Candidate, scope: Tensor, wrong_labels: bool) -> Tensor:
    """Above 1 for each image to remove, and 0 outside `scope`."""
    poison, peers = candidate.members & scope, scope & ~candidate.members
    if candidate.fills_class or peers.sum() < FEWEST_MEMBERS:
        peers = ~candidate.members
    if min(poison.sum(), peers.sum()) < 2:
        return torch.zeros_like(candidate.scores)
    template = max(candidate.templates, key=lambda each: each.height)
    signs = [candidate.scores] + [template.amplitudes] * (template.height >= 5)
    if wrong_labels:
        signs.append(-candidate.content.label_fit(candidate.class_scores))
    scores = _joined(signs, poison, peers, scope, wrong_labels)
    if candidate.separation >= _PLAIN and not wrong_labels and not scope.all():
        # A template is partly its class's look, and can hide poison that the pattern alone shows.
        scores = scores.maximum(_joined(signs[:1], poison, peers, scope, wrong_labels))
    for stamped in (template.stamped for template in candidate.templates):
        # One white pixel, say, is too common by chance to mark poison.
        if stamped is not None and (stamped & ~candidate.own_class).float().mean() <= 0.05:
            scores = scores.maximum(2.0 * stamped)
    return scores.nan_to_num() * scope


def _joined(
    signs: list[Tensor], poison: Tensor, peers: Tensor, scope: Tensor, wrong_labels: bool
) -> Tensor:
    """One score from all `signs`, in units of its threshold."""
    # Fisher's discriminant, for signs that are about independent.
    total = torch.zeros_like(signs[0])
    for sign in (_standardised(sign, peers) for sign in signs):
        total += sign * sign[poison].mean().relu() / (1 + sign[poison].var())
    scores = _standardised(total, peers)
    loss = min(_LOSS_OVERALL * len(scores) / float(peers.sum()), _LOSS_IN_CLASS)
    # Halfway to the faintest poison that was found, unless that would lose too much.
    faintest = float(scores[poison].quantile(0.02))
    if not scope.all():
        # The search stops short of poison that trails off, as on very dark or very bright images.
        faintest = float(scores[poison | (scope & (scores > faintest / 2))].quantile(0.02))
    threshold = max(faintest / 2, -float(ndtri(loss)))
    if not wrong_labels and scope.all():
        # Over many classes, the scores have a heavier tail than the normal law's.
        threshold = max(threshold, min(float(scores[peers].quantile(1 - loss)), 0.8 * faintest))
    return (scores / threshold).relu()


def _standardised(values: Tensor, peers: Tensor) -> Tensor:
    """By the quartiles of the peers, some of which may be poison that the search missed."""
    low, median, high = (values[peers].quantile(share) for share in (0.25, 0.5, 0.75))
    return (values - median) / ((high - low) / 1.349).maximum(0.25 * values[peers].std() + 1e-6)
