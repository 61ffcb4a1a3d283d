"""Run a torchattacks attack on a task."""

import torchattacks
from torch import Tensor, nn

from trapvine.attacks.interface import Task, Victim


class Queries(nn.Module):
    """The victim as a model for torchattacks, for the images at `rows`."""

    def __init__(self, victim: Victim, rows: Tensor | None = None, rough: bool = False) -> None:
        super().__init__()
        self.victim, self.rows, self._rough = victim, rows, rough
        self.eval()

    def forward(self, images: Tensor) -> Tensor:
        return (self.victim.estimate if self._rough else self.victim)(images, self.rows)


def run_stock(attack: torchattacks.attack.Attack, task: Task) -> Tensor:
    if task.targets is None:
        return attack(task.images, task.labels)
    # Its own random targets could pick the trap class.
    attack.set_mode_targeted_by_label(quiet=True)
    return attack(task.images, task.targets)
