"""The one place where attacks meet bfloat16."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from trapvine.attacks.defence import Margins, with_gradient_of, worst_margin
from trapvine.attacks.interface import Task, Victim
from trapvine.compute.precision import has_bfloat16
from trapvine.models.classifier import Classifier
from trapvine.models.networks import FirstConv

# A query that comes this close to success, in logits, is judged again in float32.
_TOLERANCE = 0.1


def low_precision_copy(model: Classifier) -> Classifier | None:
    """A built-in network in bfloat16 past its first convolution, if that is faster."""
    if not (model.built_in and has_bfloat16(model.device)):
        return None
    model = copy.deepcopy(model)
    assert isinstance(model.network, nn.Sequential)
    model.network = _Bfloat16(model.network)
    return model


class _Bfloat16(nn.Module):
    def __init__(self, network: nn.Sequential) -> None:
        super().__init__()
        exact = 1 + [isinstance(layer, FirstConv) for layer in network].index(True)
        self.first, self.rest = network[:exact], network[exact:].bfloat16()

    def forward(self, images: Tensor) -> Tensor:
        return self.rest(self.first(images).bfloat16()).float()


class LowPrecisionVictim(Victim):
    """Answers `estimate` from the copy `fast`, and `margins` too if the defence tolerates that."""

    def __init__(self, fast: Classifier, task: Task, *victim: Any) -> None:
        super().__init__(*victim)
        self._fast, self._task = Victim(fast, observer=self.observer), task
        if self.defence and self.defence.tolerates_rounding:
            self._fast.defence = copy.copy(self.defence)
            self._fast.defence.model = fast

    def estimate(self, images: Tensor, rows: Tensor | None = None) -> Tensor:
        return self._fast(images, rows)

    def refine(self, images: Tensor, estimate: Tensor) -> Tensor:
        return with_gradient_of(estimate, self.model(images.detach()))

    def margins(self, images: Tensor, rows: Tensor | None = None) -> Margins:
        """In float32 if no gradient is wanted, and wherever the task has succeeded or nearly."""
        if not (self.defence and self._fast.defence and images.requires_grad):
            return super().margins(images, rows)
        logits, margins = self._fast.margins(images, rows)
        fooled = self._task.logit_margin(logits, slice(None) if rows is None else rows)
        close = torch.maximum(-fooled, worst_margin(logits, margins)) < _TOLERANCE
        if not close.any():
            return logits, margins
        exact_logits, exact = self.defence.margins(images.detach()[close])

        def corrected(estimate: Tensor, values: Tensor) -> Tensor:
            return with_gradient_of(estimate, estimate.detach().index_put((close,), values))

        margins = {name: corrected(margins[name], exact[name]) for name in margins}
        return corrected(logits, exact_logits), margins
