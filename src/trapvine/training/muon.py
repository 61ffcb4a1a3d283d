"""The Muon optimiser (Jordan et al. 2024)."""

import torch
from torch import Tensor

from trapvine.compute.precision import has_bfloat16

_MOMENTUM, _ITERATIONS = 0.9, 4
# The filters' learning rate, as a multiple of the other parameters'.
_RATE_FACTOR = 5
_LINEAR, _CUBIC, _QUINTIC = 3.4445, -4.775, 2.0315


class Muon(torch.optim.AdamW):
    """Orthogonalised Nesterov momentum for convolution filters; AdamW for the rest.

    torch's own Muon takes matrices only, and uses bfloat16 even where that is emulated.
    """

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        rate = _RATE_FACTOR * group["lr"]
        precision = torch.bfloat16 if has_bfloat16(group["params"][0].device) else torch.float32
        for filters in group["params"]:
            if filters.ndim != 4 or filters.grad is None:
                continue
            state = self.state[filters]
            if not state:
                state["exp_avg"] = torch.zeros_like(filters)
            state["exp_avg"].lerp_(filters.grad, 1 - _MOMENTUM)
            nesterov = filters.grad.lerp(state["exp_avg"], _MOMENTUM).movedim(1, -1)
            update = orthogonalised(nesterov.flatten(1).to(precision)).reshape(nesterov.shape)
            filters.mul_(1 - rate * group["weight_decay"]).sub_(update.movedim(-1, 1), alpha=rate)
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
