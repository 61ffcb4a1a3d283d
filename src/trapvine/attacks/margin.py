"""The search for each image's worst case, which spends passes where they can change the answer.

It is in the spirit of Adaptive Auto Attack (Liu et al. 2022).
"""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from trapvine.attacks.defence import worst_margin
from trapvine.attacks.evasion import descend_to, evasion_loss
from trapvine.attacks.interface import CLEARANCE, Task, Victim
from trapvine.attacks.search import Search
from trapvine.attacks.successive_halving import ANY, SuccessiveHalving
from trapvine.attacks.unmasking import UnmaskedVictim

# A success must pass the boundary by this share of the logits' size, to survive rounding.
_RELATIVE_CLEARANCE = 2e-5
# The runs of Adam against a detector: the target's rank by nearness, a factor on `step_share`,
# a further one for flat regions, and whether the loss is smooth.
_ADAM_RUNS = (
    (0, 2, 1, True),
    (1, 5, 0.3, True),
    (0, 1, 0, False),
    (0, 5, 0.3, True),
    (2, 2, 1, True),
    (0, 0.3, 1, False),
    (1, 1, 1, True),
    (2, 5, 0.3, True),
)
# The runs end after so many failures in a row, one for each image: a few stragglers get them all.
_MOST_FAILURES = 16


def margin(
    victim: Victim, task: Task, steps: int, step_share: float, classes: int, queries: int
) -> Tensor:
    """First change the class. Then, where that can be done, get past the detector too."""
    victim = UnmaskedVictim(victim, task.images)
    search = Search(victim, task)
    with torch.no_grad():
        logits, filters = victim.margins(task.images, search.rows)
    real = logits[:, : len(victim.model.classes)].scatter(1, task.labels[:, None], -torch.inf)
    targets = real.topk(min(classes, real.shape[1] - 1)).indices
    if logits.shape[1] > 2:
        targets = torch.column_stack([torch.full_like(task.labels, ANY), targets])

    def halving(loss: Callable[..., tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
        objective, batch_size = partial(loss, victim, task), victim.model.batch_size
        run = SuccessiveHalving(task, targets, batch_size, objective, search.rows)
        return run.run(steps, queries), run.beaten

    # A live filter would flag the queries of a search that ignores it.
    if not (live := filters and victim.defence and victim.defence.live):
        search.attacked, fooled = halving(_class_loss)
        if not (filters and fooled.any()):
            return search.attacked
        search.rows = search.rows[fooled]
        search.ask(search.attacked[fooled])
        if not len(search.rows):
            return search.attacked

    nearest, failures = search.targets(min(classes, 3)), 0
    if live:  # short steps on hinges are the likeliest to get there before any query is flagged
        descend_to(search, nearest[0], math.ceil(steps / 5), step_share, flat_share=0, smooth=False)
    for number, (rank, factor, flat_share, smooth) in enumerate(_ADAM_RUNS):
        if not (left := len(search.rows)) or failures >= _MOST_FAILURES:
            break
        target = nearest[rank % len(nearest)]
        descend_to(search, target, steps, factor * step_share, flat_share, smooth)
        failures = failures + left if number and len(search.rows) == left else 0
        # Adam suits a sharp detector, and long signed steps suit an adversarially trained model.
        if not number and len(search.rows):
            search.ask(halving(_evasion_loss)[0])
    return search.attacked


def _class_loss(
    victim: UnmaskedVictim, task: Task, images: Tensor, rows: Tensor, targets: Tensor
) -> tuple[Tensor, Tensor]:
    """The label's logit less the target's. Unlike cross-entropy, it never saturates."""
    outputs, logits = victim.outputs_and_logits(images, rows)
    own, others = task.split(logits, rows)
    best, rivals = others.max(1)
    losses = own - logits.gather(1, rivals.where(targets == ANY, targets)[:, None])[:, 0]
    clear = best - own > _RELATIVE_CLEARANCE * torch.maximum(own.abs(), best.abs())
    return losses, clear & (outputs.argmax(1) != task.labels[rows])


def _evasion_loss(
    victim: Victim, task: Task, images: Tensor, rows: Tensor, targets: Tensor
) -> tuple[Tensor, Tensor]:
    logits, margins = victim.margins(images, rows)
    rivals = task.split(logits, rows)[1][:, : len(victim.model.classes)].argmax(1)
    targets = rivals.where(targets == ANY, targets)
    left = torch.maximum(-task.logit_margin(logits, rows), worst_margin(logits, margins))
    return evasion_loss(logits, torch.stack([*margins.values()]), targets), left < -CLEARANCE
