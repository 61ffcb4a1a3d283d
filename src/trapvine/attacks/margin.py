"""An attack that knows the detector: Adam on one hinge for the class and one for each filter."""

import torch
from torch import Tensor
from torch.nn.functional import max_pool2d

from trapvine.attacks.interface import CLEARANCE, Task, Victim

# The hinges pull this far past each boundary, so that the optimiser does not stall on it.
_OVERSHOOT = 0.05
_FLAT, _CAUTION = 0.02, 0.3
_MOMENTUM, _SMOOTHING = 0.9, 0.999


def margin(victim: Victim, task: Task, steps: int, step_share: float, classes: int) -> Tensor:
    """Try the likeliest `classes` wrong classes in turn, and keep each image's first success.

    Noise on a flat background is what a detector sees best. So each class is tried twice: with
    the flat regions left alone, and then everywhere, in smaller steps.
    """
    assert task.eps is not None
    step = step_share * task.eps
    step_sizes = [step * _textured(task.images), torch.full_like(task.images, _CAUTION * step)]
    real = len(victim.model.classes)
    with torch.no_grad():
        wrong = victim(task.images)[:, :real].scatter(1, task.labels[:, None], -torch.inf)
    attacked = task.images.clone()
    rows = torch.arange(len(attacked), device=attacked.device)
    for targets in wrong.topk(min(classes, real - 1)).indices.T:
        for step_size in step_sizes:
            rows = _descend(victim, task, targets, rows, attacked, steps, step_size)
    return attacked


def _textured(images: Tensor) -> Tensor:
    """Whether each pixel differs from one of its neighbours."""
    highest, lowest = (sign * max_pool2d(sign * images, 3, 1, 1) for sign in (1, -1))
    return highest - lowest > _FLAT


def _descend(
    victim: Victim,
    task: Task,
    targets: Tensor,
    rows: Tensor,
    attacked: Tensor,
    steps: int,
    step_size: Tensor,
) -> Tensor:
    """Write the last iterate of the images at `rows` to `attacked`; return the rows that failed."""
    assert task.eps is not None
    images = task.images[rows]
    # Adam is written out because finished images leave the batch, and take their moments along.
    mean, square = torch.zeros_like(images), torch.zeros_like(images)
    for step in range(1, steps + 1):
        if not len(rows):
            break
        attacked[rows] = images
        logits, margins = victim.margins(images.requires_grad_(), rows)
        target = targets[rows, None]
        behind = logits.scatter(1, target, -torch.inf).amax(1) - logits.gather(1, target)[:, 0]
        hinges = torch.stack([behind, *margins.values()])
        (gradient,) = torch.autograd.grad((hinges + _OVERSHOOT).relu().sum(), images)

        # Any wrong class will do; the trap class never passes its own filter.
        lead = task.lead(logits, rows)
        going = (torch.stack([-lead, *margins.values()]) > -CLEARANCE).any(0)
        rows, gradient = rows[going], gradient[going]
        mean = mean[going].lerp(gradient, 1 - _MOMENTUM)
        square = square[going].lerp(gradient.square(), 1 - _SMOOTHING)
        direction = (
            mean / (1 - _MOMENTUM**step) / ((square / (1 - _SMOOTHING**step)).sqrt() + 1e-12)
        )
        clean, moved = task.images[rows], images.detach()[going] - step_size[rows] * direction
        images = moved.clamp(clean - task.eps, clean + task.eps).clamp(0, 1)
    return rows
