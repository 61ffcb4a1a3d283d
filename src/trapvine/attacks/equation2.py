"""The TMM paper's own adaptive attack: PGD on the loss of its equation 2."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from trapvine.attacks.interface import Task, Victim


def equation2(
    victim: Victim, task: Task, steps: int, step_share: float, probe_opacity: float
) -> Tensor:
    """Towards the target and away from the trap, while the probe still leads to the trap."""
    ring, eps, clean = victim.model.trap, task.eps, task.images
    assert ring is not None and eps is not None and task.targets is not None
    trap = torch.full_like(task.targets, len(victim.model.classes))
    images = (clean + torch.empty_like(clean).uniform_(-eps, eps)).clamp(0, 1)
    for _ in range(steps):
        logits = victim(images.requires_grad_())
        loss = (
            cross_entropy(logits, task.targets)
            - cross_entropy(logits, trap)
            # On a copy of the model: a live detector would flag every one of these.
            + cross_entropy(victim.model(ring.probe(images, probe_opacity)), trap)
        )
        (gradient,) = torch.autograd.grad(loss, images)
        moved = images.detach() - step_share * eps * gradient.sign()
        images = moved.clamp(clean - eps, clean + eps).clamp(0, 1)
    return images
