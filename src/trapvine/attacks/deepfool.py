"""DeepFool (Moosavi-Dezfooli et al. 2016): step to the nearest linearised boundary, in L2."""

import torch
from torch import Tensor

from trapvine.attacks.interface import CLEARANCE, Task, Victim

_FLAT = 1e-20


def deepfool(victim: Victim, task: Task, steps: int, classes: int, overshoot: float) -> Tensor:
    """Weigh `classes` wrong classes at each step. An image that fails keeps its last iterate."""
    attacked = task.images.clone()
    rows = torch.arange(len(attacked), device=attacked.device)
    for _ in range(steps):
        images = attacked[rows].requires_grad_()
        logits = victim.refine(images, victim.estimate(images, rows))
        going = task.logit_margin(logits, rows) <= CLEARANCE
        if not going.any():
            break
        own, others = task.split(logits, rows)
        ranking = others.detach().clone()
        if victim.model.trap:
            # Its logit can be the lowest, and its boundary still the nearest.
            ranking[:, -1] = torch.inf
        rivals = ranking.topk(min(classes, logits.shape[1] - 1)).indices
        # Clipping undoes part of each step, so aiming at the boundary would never cross it.
        gaps = own[:, None] - logits.gather(1, rivals) + 2 * CLEARANCE
        moved = images.detach() + (1 + overshoot) * _shortest_step(images, gaps)
        rows = rows[going]
        attacked[rows] = moved[going].clamp(0, 1)
    return attacked


def _shortest_step(images: Tensor, gaps: Tensor) -> Tensor:
    """The shortest step that closes one of each image's gaps, were the model linear."""
    best = torch.zeros_like(images)
    shortest = images.new_full((len(images), 1, 1, 1), torch.inf)
    for gap in gaps.T:
        (slope,) = torch.autograd.grad(gap.sum(), images, retain_graph=True)
        norm = slope.norm(dim=(1, 2, 3), keepdim=True, p=2).clamp_min(_FLAT)
        length = gap.detach()[:, None, None, None] / norm
        best = torch.where(length < shortest, -length * (slope / norm), best)
        shortest = shortest.minimum(length)
    return best
