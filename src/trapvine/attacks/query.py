"""Attacks with no gradients: a random search over squares, and plain noise as a control."""

import torch
from torch import Tensor

from trapvine.attacks.ball import random_squares
from trapvine.attacks.interface import CLEARANCE, Task, Victim, margin_loss
from trapvine.attacks.search import Search

# The squares' side falls from this share of the image's, by the second factor over the run.
_FIRST_SIDE, _SHRINKING = 0.5, 0.12


@torch.no_grad()
def query(victim: Victim, task: Task, steps: int) -> Tensor:
    """After Square (Andriushchenko et al. 2020): repaint a square, and keep it if that helps.

    It first works towards a wrong real class that also outscores the trap. Once there, it stays
    there, and lowers the detector's score.
    """
    search = Search(victim, task)
    best = task.images.clone()
    # How far each best image is from a wrong class, and its score once it has one.
    shortfall, score = best.new_full((2, len(best)), torch.inf)
    for step in range(steps):
        if not len(rows := search.rows):
            break
        tried = _repainted(task.images[rows], best[rows], search.eps, step, steps)
        tried_shortfall = _shortfall(victim, victim(tried, rows), task.labels[rows])
        tried_score = torch.full_like(tried_shortfall, torch.inf)
        # A detector can cost many passes, and has no say while the class is right.
        if (fooled := tried_shortfall == 0).any():
            tried_score[fooled] = search.ask(tried[fooled], fooled).margins.amax(0)
        kept = (tried_shortfall < shortfall[rows]) | (tried_score < score[rows])
        for record, value in (best, tried), (shortfall, tried_shortfall), (score, tried_score):
            record[rows[kept]] = value[kept]
    search.attacked[search.rows] = best[search.rows]
    return search.attacked


@torch.no_grad()
def random_noise(victim: Victim, task: Task, steps: int) -> Tensor:
    """Random corners of the ball."""
    search = Search(victim, task)
    for _ in range(steps):
        if len(search.rows):
            search.ask(task.ball(search.rows).random())
    return search.attacked


def _shortfall(victim: Victim, logits: Tensor, labels: Tensor) -> Tensor:
    """How far the best wrong real class is from winning; 0 once it wins."""
    wrong = logits[:, : len(victim.model.classes)].scatter(1, labels[:, None], -torch.inf)
    return (margin_loss(logits, wrong.argmax(1)) + CLEARANCE).relu()


def _repainted(clean: Tensor, best: Tensor, eps: float, step: int, steps: int) -> Tensor:
    """The clean image, then vertical stripes, then one square at a time."""
    count, channels, height, width = clean.shape
    if step == 0:
        return clean
    signs = torch.randn(count, channels, 1, width if step == 1 else 1, device=clean.device).sign()
    painted = (clean + eps * signs).clamp(0, 1)
    if step == 1:
        return painted
    side = max(1, round(_FIRST_SIDE * _SHRINKING ** (step / steps) * min(height, width)))
    return painted.where(random_squares(clean, side), best)
