"""The fast gradient sign method (Goodfellow et al. 2014)."""

import torchattacks
from torch import Tensor

from trapvine.attacks.interface import Task, Victim
from trapvine.attacks.stock import StockModel, run_stock


def fgsm(victim: Victim, task: Task) -> Tensor:
    return run_stock(torchattacks.FGSM(StockModel(victim, task.images.device), task.eps), task)
