"""PGD on the attacker's own classifier. The victim sees only the result."""

from torch import Tensor

from trapvine.attacks.interface import Task, Victim
from trapvine.attacks.pgd import pgd


def transfer(victim: Victim, task: Task, steps: int, step_share: float) -> Tensor:
    assert victim.surrogate is not None
    return pgd(_RealClasses(victim.surrogate), task, steps, step_share)


class _RealClasses(Victim):
    """Hides the surrogate's trap class, which says nothing about the victim."""

    def estimate(self, images: Tensor, rows: Tensor | None = None) -> Tensor:
        return self.model(images)[:, : len(self.model.classes)]
