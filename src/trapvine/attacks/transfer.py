"""PGD on the attacker's own classifier. The victim sees only the result."""

from torch import Tensor

from trapvine.attacks.interface import Task, Victim
from trapvine.attacks.pgd import pgd


def transfer(victim: Victim, task: Task, steps: int, step_share: float) -> Tensor:
    assert victim.surrogate is not None
    return pgd(Victim(victim.surrogate, len(task.images)), task, steps, step_share)
