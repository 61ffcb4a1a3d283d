"""Standard AutoAttack (Croce and Hein 2020), from torchattacks' four parts.

Their own outer loops reseed torch, and shrink the batch without saying how. So the loop is here,
and each part does single runs on images whose rows are known.
"""

from functools import partial

import torch
import torchattacks
from torch import Tensor

from trapvine.attacks.interface import Task, Victim
from trapvine.attacks.stock import StockModel


def autoattack(victim: Victim, task: Task, steps: int, classes: int, kiloqueries: float) -> Tensor:
    """Keep each image's first success, or else the clean image."""
    assert task.eps is not None
    # FAB cannot take channels-last images.
    clean, eps = task.images.contiguous(), task.eps
    # Targets go by their rank among the logits, where the true class is first.
    ranks = range(2, min(classes + 1, victim.model.outputs) + 1)
    runs = [
        partial(_apgd, steps=steps),
        *(partial(_apgd_targeted, steps=steps, rank=rank) for rank in ranks),
        *(partial(_fab_targeted, steps=steps, rank=rank) for rank in ranks),
        partial(_square, queries=round(1000 * kiloqueries)),
    ]
    attacked = clean.clone()
    with torch.no_grad():
        rows = (victim(clean).argmax(1) == task.labels).nonzero()[:, 0]
    for run in runs:
        if not len(rows):
            break
        images, labels = clean[rows], task.labels[rows]
        found = run(victim, rows, Task(images, labels, None, eps)).detach()
        # FAB looks for the nearest success, which may lie outside the ball.
        found = found.clamp(images - eps, images + eps)
        with torch.no_grad():
            won = victim(found, rows).argmax(1) != labels
        attacked[rows[won]] = found[won]
        rows = rows[~won]
    return attacked


def _apgd(victim: Victim, rows: Tensor, task: Task, steps: int) -> Tensor:
    model = StockModel(partial(victim.estimate, rows=rows), rows.device)
    attack = torchattacks.APGD(model, eps=task.eps, steps=steps)
    return attack.attack_single_run(task.images, task.labels)[-1]


class _ApgdForAnyOutputs(torchattacks.APGDT):
    def dlr_loss_targeted(self, logits: Tensor, labels: Tensor, targets: Tensor) -> Tensor:
        if logits.shape[1] >= 4:
            return super().dlr_loss_targeted(logits, labels, targets)
        # The loss divides this difference by a scale that needs the four highest logits.
        return (logits.gather(1, targets[:, None]) - logits.gather(1, labels[:, None]))[:, 0]


def _apgd_targeted(victim: Victim, rows: Tensor, task: Task, steps: int, rank: int) -> Tensor:
    model = StockModel(partial(victim.estimate, rows=rows), rows.device)
    attack = _ApgdForAnyOutputs(model, eps=task.eps, steps=steps)
    attack.target_class = rank
    return attack.attack_single_run(task.images, task.labels)[-1]


def _fab_targeted(victim: Victim, rows: Tensor, task: Task, steps: int, rank: int) -> Tensor:
    # FAB and Square compare logits that differ too little for an estimate.
    model = StockModel(partial(victim, rows=rows), rows.device)
    attack = torchattacks.FAB(model, eps=task.eps, steps=steps, multi_targeted=True)
    attack.target_class = rank
    # Given labels, it would drop any image that rounding misclassifies, and so lose the rows.
    with torch.no_grad():
        return attack.attack_single_run_targeted(task.images)


def _square(victim: Victim, rows: Tensor, task: Task, queries: int) -> Tensor:
    # Square drops finished images, and only hands its labels on to the loss. So it gets
    # positions for labels, and they tell the loss which images are left.
    def margin_and_loss(tried: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
        margin = -task.logit_margin(victim(tried, rows[positions]), positions)
        return margin, margin.clone()

    attack = torchattacks.Square(StockModel(victim, rows.device), eps=task.eps, n_queries=queries)
    attack.margin_and_loss = margin_and_loss
    attack.init_hyperparam(task.images)
    return attack.attack_single_run(task.images, torch.arange(len(rows), device=rows.device))[-1]
