"""Projected gradient descent (Madry et al. 2017), from a random start."""

import torchattacks
from torch import Tensor

from trapvine.attacks.interface import Task, Victim
from trapvine.attacks.stock import run_stock


def pgd(victim: Victim, task: Task, steps: int, step_share: float) -> Tensor:
    assert task.eps is not None
    return run_stock(torchattacks.PGD(victim, task.eps, step_share * task.eps, steps), task)
