"""What the adaptive attacks share: asking the detector, and keeping each image's first success."""

from dataclasses import dataclass

import torch
from torch import Tensor

from trapvine.attacks.interface import CLEARANCE, Task, Victim

# Estimating the distance to a class takes a backward pass.
_WEIGHED_CLASSES = 50


@dataclass(frozen=True)
class Answer:
    logits: Tensor
    # Of shape (filters, images). Above 0 means flagged.
    margins: Tensor
    # The images that have not got past yet.
    going: Tensor


class Search:
    """`attacked` holds each image's first success, or else its least suspect wrong class.

    If no try had a wrong class, it holds the last.
    """

    def __init__(self, victim: Victim, task: Task) -> None:
        assert task.eps is not None
        self.victim, self.task, self.eps = victim, task, task.eps
        self.attacked = task.images.clone()
        self._least_left = task.images.new_full((len(task.images),), torch.inf)
        # The images that are still to beat.
        self.rows = torch.arange(len(task.images), device=task.images.device)

    def ask(self, images: Tensor, among: Tensor | slice = slice(None)) -> Answer:
        """Try one image for each of `rows[among]`. Those that get past leave `rows`."""
        rows = self.rows[among]
        logits, named = self.victim.margins(images, rows)
        # Any wrong class will do; the trap class never passes its own filter.
        fooled = self.task.logit_margin(logits.detach(), rows)
        left = torch.stack([-fooled, *named.values()]).detach().amax(0)
        going = left > -CLEARANCE
        # A try may pass without clearance, or on some of a random detector's draws.
        rank = left.where((left <= 0) | (fooled > 0), torch.inf)
        kept = rank <= self._least_left[rows]
        self.attacked[rows[kept]], self._least_left[rows[kept]] = images.detach()[kept], rank[kept]
        staying = torch.ones_like(self.rows, dtype=torch.bool)
        staying[among] = going
        self.rows = self.rows[staying]
        return Answer(logits, torch.stack([*named.values()] or [0 * logits[:, 0] - 1]), going)

    def within_reach(self, images: Tensor) -> Tensor:
        """Clip one image for each of `rows` to its ball and to [0, 1]."""
        return self.task.ball(self.rows).project(images)

    def targets(self, count: int) -> Tensor:
        """The wrong real classes that would be nearest, were the model linear: (count, images).

        Only the columns at `rows` are filled in.
        """
        rows = self.rows
        images, labels = self.task.images[rows].requires_grad_(), self.task.labels[rows, None]
        logits = self.victim(images, rows)[:, : len(self.victim.model.classes)]
        gaps = (logits.gather(1, labels) - logits).scatter(1, labels, torch.inf)
        gaps, classes = gaps.topk(min(_WEIGHED_CLASSES, gaps.shape[1] - 1), largest=False)
        slopes = [
            torch.autograd.grad(gap.sum(), images, retain_graph=True)[0].abs().sum((1, 2, 3))
            for gap in gaps.T
        ]
        distances = gaps.detach() / (torch.stack(slopes, 1) + 1e-12)
        nearest = classes.gather(1, distances.argsort(dim=1, stable=True)[:, :count]).T
        return nearest.new_zeros(len(nearest), len(self.attacked)).index_copy(1, rows, nearest)
