"""Run a torchattacks attack on a task."""

import torchattacks
from torch import Tensor

from trapvine.attacks.interface import Task


def run_stock(attack: torchattacks.attack.Attack, task: Task) -> Tensor:
    if task.targets is None:
        return attack(task.images, task.labels)
    # Its own random targets could pick the trap class.
    attack.set_mode_targeted_by_label(quiet=True)
    return attack(task.images, task.targets)
