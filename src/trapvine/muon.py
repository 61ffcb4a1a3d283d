"""Muon (Jordan et al. 2024), which short runs of a convolutional network gain most from."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from trapvine.runtime.device import has_bfloat16

_MOMENTUM, _ITERATIONS = 0.9, 4
# The filters' rate, as a multiple of the other parameters'.
_FASTER = 5
_LINEAR, _CUBIC, _QUINTIC = 3.4445, -4.775, 2.0315


class Muon(torch.optim.AdamW):
    """Orthogonalised momentum for convolution filters, and AdamW for the other parameters.

    torch's own Muon takes matrices only, and uses bfloat16 even where that is emulated.
    """

    def __init__(self, parameters: Sequence[Tensor], **options: Any) -> None:
        super().__init__(parameters, **options)
        self._precision = torch.bfloat16 if has_bfloat16(parameters[0].device) else torch.float32

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        rate = _FASTER * group["lr"]
        for filters in group["params"]:
            if filters.ndim == 4 and filters.grad is not None:
                if not (state := self.state[filters]):
                    # AdamW expects a step in every state that it loads.
                    state |= {"step": torch.zeros(()), "exp_avg": torch.zeros_like(filters)}
                state["exp_avg"].lerp_(filters.grad, 1 - _MOMENTUM)
                ahead = filters.grad.lerp(state["exp_avg"], _MOMENTUM).movedim(1, -1)
                update = orthogonalised(ahead.flatten(1).to(self._precision)).reshape(ahead.shape)
                filters.mul_(1 - rate * group["weight_decay"]).sub_(
                    update.movedim(-1, 1), alpha=rate
                )
                filters.grad = None  # so that AdamW passes it over
        super().step()


def orthogonalised(matrix: Tensor) -> Tensor:
    """The same singular vectors, with singular values near 1, by Newton-Schulz iteration."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(_ITERATIONS):
        gram = matrix @ matrix.T
        matrix = matrix.addmm(
            gram.addmm(gram, gram, beta=_CUBIC, alpha=_QUINTIC), matrix, beta=_LINEAR
        )
    return matrix
