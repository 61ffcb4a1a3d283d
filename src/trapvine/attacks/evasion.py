"""Getting past a detector: Adam on one term for the class and one for each filter."""

import math

import torch
from torch import Tensor
from torch.nn.functional import (
    adaptive_max_pool2d,
    cross_entropy,
    interpolate,
    max_pool2d,
    normalize,
    softplus,
)

from trapvine.attacks.defence import with_gradient_of
from trapvine.attacks.interface import Task, Victim, margin_loss
from trapvine.attacks.search import Search

# The hinges pull this far past each boundary, so that the optimiser does not stall on it.
_OVERSHOOT = 0.05
# A live detector flags any query, so its hinge must act long before the threshold.
_LIVE_OVERSHOOT = 3
# A filter on near ties pushes back from the boundary as hard as the class pulls towards it.
_CLASS_WEIGHT = 2
# A pixel is flat if its neighbours span less than this.
_FLAT = 0.02
# With a larger budget, steps start as for this one and grow: coarse noise is easy to detect.
_SUBTLE_EPS = 4 / 255
# `descend_to` takes no longer steps than for this budget, however large its own.
_COARSEST_EPS = 0.2
_MOMENTUM, _SMOOTHING = 0.9, 0.999


def descend_to(
    search: Search, targets: Tensor, steps: int, step_share: float, flat_share: float, smooth: bool
) -> None:
    """A detector sees noise best on a flat background, so steps there are `flat_share` as long."""
    eps = min(search.task.ball().per_value, _COARSEST_EPS)
    shares = step_share * torch.where(_textured(search.task.images), 1.0, flat_share)
    _descend(search, targets, steps, shares, eps, _OVERSHOOT, smooth)


def low_frequency(
    victim: Victim, task: Task, steps: int, step_share: float, classes: int, scale: float
) -> Tensor:
    """A smooth change, `scale` times coarser than the image."""
    search = Search(victim, task)
    *batch, height, width = task.images.shape
    coarse = (math.ceil(side / max(scale, 1)) for side in (height, width))
    shares = task.images.new_full((*batch, *coarse), step_share)
    live = victim.defence is not None and victim.defence.live
    for targets in search.targets(classes):
        _descend(
            search, targets, steps, shares, search.eps, _LIVE_OVERSHOOT if live else _OVERSHOOT
        )
    return search.attacked


def evasion_loss(
    logits: Tensor, margins: Tensor, targets: Tensor, overshoot: float = _OVERSHOOT
) -> Tensor:
    """One hinge for the target class, and one for each row of `margins`."""
    class_hinge = (margin_loss(logits, targets) + _OVERSHOOT).relu()
    return _CLASS_WEIGHT * class_hinge + (margins + overshoot).relu().sum(0)


def _smooth_loss(logits: Tensor, margins: Tensor, targets: Tensor) -> Tensor:
    """Hinges switch on and off along a detector's boundary, and descent stalls in that zigzag."""
    class_loss = cross_entropy(logits, targets, reduction="none")
    return _CLASS_WEIGHT * class_loss + softplus(margins).sum(0)


def _textured(images: Tensor) -> Tensor:
    """Whether each pixel differs from one of its neighbours."""
    highest, lowest = (sign * max_pool2d(sign * images, 3, 1, 1) for sign in (1, -1))
    return highest - lowest > _FLAT


def _descend(
    search: Search,
    targets: Tensor,
    steps: int,
    step_shares: Tensor,
    eps: float,
    overshoot: float,
    smooth: bool = False,
) -> None:
    """Optimise a change of `step_shares`'s shape, which is stretched over the image.

    With `smooth`, the loss has no hinges, and the steps shrink to nothing.
    """
    clean, size = search.task.images, step_shares.shape[2:]
    room_below, room_above = (
        adaptive_max_pool2d(room, size).clamp_max(search.eps) for room in (clean, 1 - clean)
    )
    step_size = step_shares * eps
    # Adam is written out because finished images leave the batch, and take their moments along.
    change, mean, square = (torch.zeros_like(step_size[search.rows]) for _ in range(3))
    for step in range(1, steps + 1):
        if not len(rows := search.rows):
            return
        stretched = interpolate(change.requires_grad_(), clean.shape[2:], mode="bilinear")
        clipped = search.within_reach(clean[rows] + stretched.detach())
        # The gradient passes the clipping, so that a pixel at its limit can come back.
        answer = search.ask(with_gradient_of(stretched, clipped))
        if smooth:
            real = answer.logits[:, : len(search.victim.model.classes)]
            loss = _smooth_loss(real, answer.margins, targets[rows])
        else:
            loss = evasion_loss(answer.logits, answer.margins, targets[rows], overshoot)
        (gradient,) = torch.autograd.grad(loss.sum(), change)
        if smooth:  # its gradient spans many orders of magnitude, and Adam would recall the largest
            gradient = normalize(gradient.flatten(1)).view(gradient.shape)

        going, rows = answer.going, search.rows
        mean = mean[going].lerp(gradient[going], 1 - _MOMENTUM)
        square = square[going].lerp(gradient[going].square(), 1 - _SMOOTHING)
        spread = (square / (1 - _SMOOTHING**step)).sqrt() + 1e-12
        rate = min(_SUBTLE_EPS / eps, 1) ** max(1 - 2 * step / steps, 0)
        rate *= 1 - step / steps if smooth else 1
        direction = mean / (1 - _MOMENTUM**step) / spread
        change = change.detach()[going] - rate * step_size[rows] * direction
        change = change.clamp(-room_below[rows], room_above[rows])
        if search.task.norm == "l2":
            change = search.within_reach(clean[rows] + change) - clean[rows]
