"""The search for each image's worst case, which spends passes where they can change the answer.

It is in the spirit of Adaptive Auto Attack (Liu et al. 2022).
"""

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
# and whether the loss is smooth.
_ADAM_RUNS = ((0, 1, False), (0, 10, True), (1, 10, True), (2, 1, False))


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
    halving = partial(SuccessiveHalving, task, targets, victim.model.batch_size)

    # A live filter would flag the queries of a search that ignores it.
    if not (filters and victim.defence and victim.defence.live):
        fooling = halving(partial(_class_loss, victim, task), search.rows)
        search.attacked = fooling.run(steps, queries)
        search.rows = search.rows[fooling.beaten]
        if not (filters and len(search.rows)):
            return search.attacked
        with torch.no_grad():
            search.ask(search.attacked[search.rows])
    if not len(search.rows):
        return search.attacked
    nearest = search.targets(min(classes, 3))
    for rank, factor, smooth in _ADAM_RUNS:
        if rank < len(nearest):
            descend_to(search, nearest[rank], steps, factor * step_share, smooth)
    if len(search.rows):
        evading = halving(partial(_evasion_loss, victim, task), search.rows)
        search.ask(evading.run(steps, queries))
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
