"""Successive halving over (image, target class) pairs: only the nearest get the longer runs."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from trapvine.attacks.ball import random_squares
from trapvine.attacks.interface import Task

# Takes images, their rows in the task and a target for each. Returns a differentiable loss that
# falls to 0 as the attack nears success, and whether it has succeeded.
Objective = Callable[[Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]
# The target that stands for whichever wrong class is best.
ANY = -1

# Each round's share of the steps, how many of an image's targets may enter it, and whether it
# starts from a random point rather than from the best one so far.
_ROUNDS = [(0.02, 5, False), (0.06, 3, False), (0.2, 2, False), (0.6, 2, True)]
_ROUNDS += [(0.2, 2, True)] * 8
_OPENING_SHARE = 0.06
_MOMENTUM = 0.25
_FIRST_QUERIES = 16
# A pair goes on if this many times the last round's gain would bring its loss to 0.
_PATIENCE = 3
# The same without gradients, for each round that is still to come.
_QUERY_PATIENCE = 2
_GAIN_QUANTILE = 0.9
# A round of descent may gain this much even if the last one gained nothing.
_LEAST_GAIN = 0.005


class SuccessiveHalving:
    """Attacks the task's images at `rows`. `targets` has a row of classes for every image."""

    def __init__(
        self, task: Task, targets: Tensor, batch_size: int, objective: Objective, rows: Tensor
    ) -> None:
        self._objective, self._task, self._batch_size = objective, task, batch_size
        targets = targets[rows]
        self._shape = targets.shape
        self._rows, self._targets = rows.repeat_interleave(targets.shape[1]), targets.flatten()
        # Each pair's best image so far, its loss, and the highest loss that it has had.
        self._images = task.images[self._rows]
        self._losses = self._images.new_full((len(self._rows),), torch.inf)
        self._highest = -self._losses
        self._had_gradient = torch.zeros_like(self._rows, dtype=torch.bool)
        self.beaten = torch.zeros_like(task.labels, dtype=torch.bool)

    def run(self, steps: int, queries: int) -> Tensor:
        """Each image's success, or else its nearest try."""
        everything = torch.arange(len(self._rows), device=self._rows.device)
        # Most images that can be beaten at all fall here, before their targets multiply the cost.
        self._descend(everything.view(self._shape)[:, 0], math.ceil(_OPENING_SHARE * steps))
        pairs = self._unbeaten(everything)
        self._descend(pairs, 1)
        for share, width, restart in _ROUNDS:
            pairs, before = self._nearest(pairs, width), self._losses.clone()
            self._descend(pairs, math.ceil(share * steps), restart)
            pairs = self._hopeful(pairs, before, _PATIENCE, _LEAST_GAIN)
        self._search_without_gradients(self._nearest(everything, 1), queries)
        best = self._losses.view(self._shape).argmin(1, keepdim=True)
        return self._images[everything.view(self._shape).gather(1, best)[:, 0]]

    def _unbeaten(self, pairs: Tensor) -> Tensor:
        return pairs[~self.beaten[self._rows[pairs]]]

    @property
    def _progress(self) -> Tensor:
        return self._highest - self._losses

    def _nearest(self, pairs: Tensor, width: int) -> Tensor:
        """Up to `width` of each unbeaten image's pairs, by their loss against their progress."""
        remaining = torch.full_like(self._losses, torch.inf)
        remaining[pairs] = (self._losses / self._progress).nan_to_num(0, 1e30, 0)[pairs]
        ranks = remaining.view(self._shape).argsort(dim=1, stable=True).argsort(1).flatten()
        return self._unbeaten(pairs[ranks[pairs] < width])

    def _hopeful(
        self, pairs: Tensor, before: Tensor, patience: float, least_gain: float = 0
    ) -> Tensor:
        """The pairs that are near enough, given how much the last round still gained.

        Gaps and gains count as shares of a pair's progress, so the logits' scale drops out. A
        model that yields slowly shows that in large gains, and so gets more effort.
        """
        if not len(pairs := self._unbeaten(pairs)):
            return pairs
        progress = self._progress[pairs]
        gains = ((before - self._losses)[pairs] / progress).nan_to_num(0, 0, 0)
        gains = gains.maximum(gains.quantile(_GAIN_QUANTILE)).clamp_min(least_gain)
        return pairs[self._losses[pairs] <= patience * gains * progress]

    def _try(self, pairs: Tensor, images: Tensor) -> Tensor:
        rows = self._rows[pairs]
        losses, won = self._objective(images, rows, self._targets[pairs])
        with torch.no_grad():
            self._highest[pairs] = self._highest[pairs].maximum(losses)
            reached = losses.masked_fill(won, -torch.inf)
            # An equal loss counts, so that random search can cross a plateau.
            better = (reached <= self._losses[pairs]).nonzero()[:, 0]
            self._losses[pairs[better]], self._images[pairs[better]] = (
                reached[better],
                images[better],
            )
            self.beaten[rows[won]] = True
        return losses

    def _descend(self, pairs: Tensor, steps: int, restart: bool = False) -> None:
        """Steepest descent with momentum, in steps that fall from the ball's diameter to 0."""
        for batch in pairs.split(self._batch_size):
            if not len(batch := self._unbeaten(batch)):
                continue
            ball = self._task.ball(self._rows[batch])
            images = ball.random() if restart else self._images[batch]
            momentum = torch.zeros_like(images)
            for step in range(steps):
                losses = self._try(batch, images.requires_grad_())
                if not (going := ~self.beaten[self._rows[batch]]).any() or not losses.requires_grad:
                    break
                (gradient,) = torch.autograd.grad(losses.sum(), images, materialize_grads=True)
                momentum = gradient.nan_to_num_(0, 0, 0).add_(momentum, alpha=_MOMENTUM)
                if not step:
                    self._had_gradient[batch] |= momentum.flatten(1).any(1)
                size = 2 * ball.eps * (1 - step / steps) ** 1.5
                images = images.detach()
                images = ball.project(images.sub(ball.steepest(images, momentum), alpha=size))
                if not going.all():
                    batch, images, momentum = batch[going], images[going], momentum[going]
                    ball = self._task.ball(self._rows[batch])
            else:
                with torch.no_grad():
                    self._try(batch, images)

    @torch.no_grad()
    def _search_without_gradients(self, pairs: Tensor, queries: int) -> None:
        """Square (Andriushchenko et al. 2020), from each pair's best image, in doubling rounds.

        After useful gradients it gains nothing, and so ends with its first round.
        """
        done = 0
        while len(pairs) and done < queries:
            until, before = min(max(2 * done, _FIRST_QUERIES), queries), self._losses.clone()
            for batch in pairs.split(self._batch_size):
                for query in range(done, until):
                    if len(batch := self._unbeaten(batch)):
                        self._try(batch, self._repainted(batch, query))
            done = until
            hopeful = self._hopeful(pairs, before, _QUERY_PATIENCE * math.log2(queries / done))
            # Where descent could do nothing, this is the only attack, and so it gets every query.
            untried = (self._progress[pairs] == 0) | ~self._had_gradient[pairs]
            pairs = self._unbeaten(torch.cat([hopeful, pairs[untried]]).unique())

    def _repainted(self, pairs: Tensor, query: int) -> Tensor:
        images = self._images[pairs]
        count, channels, height, width = images.shape
        area = 0.8 / (1 + query / 8)
        region = random_squares(images, max(1, round(math.sqrt(area) * min(height, width))))
        signs = torch.randn(count, channels, 1, 1, device=images.device).sign()
        return self._task.ball(self._rows[pairs]).repaint(images, region, signs)
