"""Projected gradient descent (Madry et al. 2017), from a random start."""

import torchattacks
from torch import Tensor

from trapvine.attacks.interface import Task, Victim
from trapvine.attacks.stock import StockModel, run_stock


def pgd(victim: Victim, task: Task, steps: int, step_share: float) -> Tensor:
    assert task.eps is not None
    model = StockModel(victim.estimate, task.images.device)
    return run_stock(torchattacks.PGD(model, task.eps, step_share * task.eps, steps), task)
