"""Carlini and Wagner's L2 attack (2017), with a search for each image's own constant."""

import torch
from torch import Tensor

from trapvine.attacks.interface import CLEARANCE, Task, Victim

# The step size decays to this share of `step_size`, so that the iterates settle on the boundary.
_FINAL_STEP_SHARE = 0.01
# The share of its step that a pixel at 0 or 1 still takes.
_STEP_SHARE_AT_BOUNDS = 0.2
_STEPS_BETWEEN_CHECKS = 10
# Adam's momentum carries the first steps far past the boundary. Each new round resets it. With
# only one round there is no reset, so the momentum has to decay faster.
_BETAS, _SINGLE_ROUND_BETAS = (0.9, 0.999), (0.7, 0.7)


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
    images, needed = task.images.clone().requires_grad_(), confidence + CLEARANCE
    nearest = _NearestSuccesses(victim, task, needed)
    constants = images.new_full((len(images),), c)
    too_low, enough = torch.zeros_like(constants), torch.full_like(constants, torch.inf)
    betas = _BETAS if searches > 1 else _SINGLE_ROUND_BETAS
    for search in range(searches):
        optimiser = torch.optim.Adam([images], betas=betas, fused=True)
        won = torch.zeros_like(constants, dtype=torch.bool)
        for step in range(steps):
            distance = (images - task.images).square().flatten(1).sum(1)
            logits = victim.estimate(images)
            spare = task.logit_margin(logits) - needed
            # The iterates settle on the hinge's corner, so that must lie past the boundary.
            cost = distance + constants * (CLEARANCE - spare).relu()
            cost.sum().backward(inputs=[images])
            with torch.no_grad():
                nearest.offer(images, logits, distance.where(spare > 0, torch.inf))
                if (steps - 1 - step) % _STEPS_BETWEEN_CHECKS == 0:
                    nearest.confirm()
                # A round starts where the last one ended, so an early success may be left over.
                if step >= steps // 2:
                    won |= spare > 0
                done = (search + step / steps) / searches
                _step_in_box(optimiser, images, step_size * _FINAL_STEP_SHARE**done)
        too_low, enough = too_low.where(won, constants), constants.where(won, enough)
        # Tenfold until both ends are known, then bisection.
        constants = (too_low * enough).sqrt().where(too_low > 0, enough / 10)
        constants = constants.where(enough.isfinite(), 10 * too_low)
    return nearest.images


class _NearestSuccesses:
    """Most successes are bettered within a few steps, so they are confirmed only now and then."""

    def __init__(self, victim: Victim, task: Task, needed: float) -> None:
        self._victim, self._task, self._needed = victim, task, needed
        self.images, self._candidates = task.images.clone(), task.images
        self._distances = task.images.new_full((len(task.images),), torch.inf)
        self._candidate_distances = self._distances.clone()
        self._candidate_logits = task.images.new_zeros(())

    def offer(self, images: Tensor, logits: Tensor, distances: Tensor) -> None:
        nearer = distances < self._candidate_distances
        self._candidates = images.where(nearer[:, None, None, None], self._candidates)
        self._candidate_logits = logits.where(nearer[:, None], self._candidate_logits)
        self._candidate_distances = distances.where(nearer, self._candidate_distances)

    def confirm(self) -> None:
        if len(rows := (self._candidate_distances < self._distances).nonzero()[:, 0]):
            logits = self._victim.refine(self._candidates[rows], self._candidate_logits[rows])
            rows = rows[self._task.logit_margin(logits, rows) > self._needed]
            self.images[rows] = self._candidates[rows]
            self._distances[rows] = self._candidate_distances[rows]
            self._candidate_distances = self._distances.clone()


def _step_in_box(optimiser: torch.optim.Adam, images: Tensor, size: float) -> None:
    """Slow a pixel near 0 and 1 as the paper's tanh does, but never to a standstill."""
    before = images.clone()
    optimiser.param_groups[0]["lr"] = size
    optimiser.step()
    optimiser.zero_grad()
    images.lerp_(before, (1 - _STEP_SHARE_AT_BOUNDS) * (2 * before - 1).square()).clamp_(0, 1)
