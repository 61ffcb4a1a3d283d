"""Carlini and Wagner's L2 attack (2017), with a search for each image's own constant."""

import torch
from torch import Tensor

from trapvine.attacks.interface import CLEARANCE, Task, Victim
from trapvine.training.optimisers import AdamW

# Steps shrink to this share of `step_size`, so that the iterates can settle on the boundary.
_FINAL_SHARE = 0.01
_SLOWEST = 0.2
_STEPS_BETWEEN_VERDICTS = 10
# The first steps overshoot far, and Adam comes back only once it has forgotten their gradients.
# A new round sees to that. A lone one needs a shorter memory, which would weaken a whole search.
_BETAS, _LONE_ROUND_BETAS = (0.9, 0.999), (0.7, 0.7)


def cw(
    victim: Victim,
    task: Task,
    steps: int,
    searches: int,
    c: float,
    step_size: float,
    confidence: float,
) -> Tensor:
    """Keep the nearest success of all iterates, or else the clean image."""
    best, images = task.images.clone(), task.images.clone().requires_grad_()
    nearest = best.new_full((len(best),), torch.inf)
    # The nearest seeming successes. Most are soon bettered, so they wait for their verdict.
    hopes, hoped, needed = best.clone(), nearest.clone(), confidence + CLEARANCE
    constants = torch.full_like(nearest, c)
    too_low, enough = torch.zeros_like(nearest), nearest.clone()
    for search in range(searches):
        optimiser = AdamW([images], betas=_BETAS if searches > 1 else _LONE_ROUND_BETAS)
        won = torch.zeros_like(nearest, dtype=torch.bool)
        for step in range(steps):
            distance = (images - task.images).square().flatten(1).sum(1)
            spare = task.lead(victim.estimate(images)) - needed
            # The hinge lies past the point of success, since the iterates settle on its corner.
            cost = distance + constants * (CLEARANCE - spare).relu()
            cost.sum().backward(inputs=[images])  # unlike `grad`, in the layout that AdamW needs
            with torch.no_grad():
                nearer = (spare > 0) & (distance < hoped)
                hopes = images.where(nearer[:, None, None, None], hopes)
                hoped = distance.where(nearer, hoped)
                if (steps - 1 - step) % _STEPS_BETWEEN_VERDICTS == 0:
                    rows = (hoped < nearest).nonzero()[:, 0]
                    if victim.rough and len(rows):
                        rows = rows[task.lead(victim.model(hopes[rows]), rows) > needed]
                    best[rows], nearest[rows] = hopes[rows], hoped[rows]
                    hoped = nearest.clone()
                # A round starts where the last one ended, so early wins may be that one's.
                if step >= steps // 2:
                    won |= spare > 0
                done = (search + step / steps) / searches
                _step_in_box(optimiser, images, step_size * _FINAL_SHARE**done)
        too_low, enough = too_low.where(won, constants), constants.where(won, enough)
        # Tenfold until both ends are known, then bisection.
        constants = (too_low * enough).sqrt().where(too_low > 0, enough / 10)
        constants = constants.where(enough.isfinite(), 10 * too_low)
    return best


def _step_in_box(optimiser: AdamW, images: Tensor, size: float) -> None:
    """Slow a pixel towards 0 and 1 as the paper's tanh does, but never to a standstill."""
    before = images.clone()
    optimiser.step(size)
    images.lerp_(before, (1 - _SLOWEST) * (2 * before - 1).square()).clamp_(0, 1)
