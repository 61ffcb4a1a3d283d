"""Selective and orthogonal PGD (Bryniarski et al. 2022): step on whichever is not yet fooled."""

import torch
from torch import Tensor

from trapvine.attacks.interface import CLEARANCE, Task, Victim, margin_loss
from trapvine.attacks.search import Search


def selective(
    victim: Victim, task: Task, steps: int, step_share: float, classes: int, orthogonal: bool
) -> Tensor:
    """Signed steps that shrink to nothing. With `orthogonal`, each leaves the other goal alone."""
    search = Search(victim, task)
    for targets in search.targets(classes):
        images = task.images[search.rows]
        for step in range(steps):
            if not len(rows := search.rows):
                return search.attacked
            answer = search.ask(images.requires_grad_())
            gap, flagged = margin_loss(answer.logits, targets[rows]), answer.margins.amax(0)
            unfooled = gap > -CLEARANCE
            (slope,) = torch.autograd.grad(
                gap.where(unfooled, flagged).sum(), images, retain_graph=orthogonal
            )
            if orthogonal:
                (other,) = torch.autograd.grad(flagged.where(unfooled, gap).sum(), images)
                slope = without(slope, other)
            size = step_share * search.eps * (1 - step / steps)
            images = search.within_reach((images.detach() - size * slope.sign())[answer.going])
    return search.attacked


def without(slopes: Tensor, others: Tensor) -> Tensor:
    """The part of each slope that is at right angles to its other."""
    units = torch.nn.functional.normalize(others.flatten(1)).view(others.shape)
    return slopes - (slopes * units).sum((1, 2, 3), keepdim=True) * units
