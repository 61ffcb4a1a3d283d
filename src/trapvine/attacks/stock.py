"""Run a torchattacks attack on a task."""

import contextlib
from collections.abc import Callable

import torch
import torchattacks
from torch import Tensor, nn

from trapvine.attacks.interface import Task


class StockModel(nn.Module):
    """A function from images to logits, in the form that torchattacks takes."""

    def __init__(self, query: Callable[[Tensor], Tensor], device: torch.device) -> None:
        super().__init__()
        self.query = query
        # torchattacks reads the device off the first parameter.
        self.anchor = nn.Parameter(torch.empty(0, device=device), requires_grad=False)
        self.eval()

    def forward(self, images: Tensor) -> Tensor:
        return self.query(images)


def run_stock(attack: torchattacks.attack.Attack, task: Task) -> Tensor:
    if task.targets is None:
        return attack(task.images, task.labels)
    # Its own random targets could pick the trap class. It prints each change of mode.
    with contextlib.redirect_stdout(None):
        attack.set_mode_targeted_by_function(lambda images, targets: targets)
    return attack(task.images, task.targets)
