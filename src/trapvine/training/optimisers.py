"""AdamW and Muon."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from trapvine.compute.precision import has_bfloat16

_MOMENTUM, _ITERATIONS = 0.9, 4
# The filters' rate, as a multiple of the other parameters'.
_FASTER = 5
_LINEAR, _CUBIC, _QUINTIC = 3.4445, -4.775, 2.0315


class AdamW:
    """torch's fused kernel without its class, which takes a second to import the compiler."""

    def __init__(
        self,
        parameters: Sequence[Tensor],
        weight_decay: float = 0,
        betas: tuple[float, float] = (0.9, 0.999),
    ) -> None:
        self.parameters, self.weight_decay, self.betas = parameters, weight_decay, betas
        self.state = [
            {
                "exp_avg": torch.zeros_like(parameter),
                "exp_avg_sq": torch.zeros_like(parameter),
                "step": torch.zeros((), device=parameter.device),
            }
            for parameter in parameters
        ]

    @torch.no_grad()
    def step(self, rate: float) -> None:
        """Move each parameter that has a gradient, and clear that.

        The kernel walks raw memory, so each gradient must have its parameter's layout.
        """
        moved = [
            (parameter, parameter.grad, state["exp_avg"], state["exp_avg_sq"], state["step"])
            for parameter, state in zip(self.parameters, self.state, strict=True)
            if parameter.grad is not None
        ]
        if not moved:
            return
        parameters, gradients, means, squares, steps = map(list, zip(*moved, strict=True))
        adamw(
            *(parameters, gradients, means, squares, [], steps),
            lr=rate,
            beta1=self.betas[0],
            beta2=self.betas[1],
            weight_decay=self.weight_decay,
            eps=1e-8,
            amsgrad=False,
            maximize=False,
            fused=True,
        )
        for parameter in parameters:
            parameter.grad = None


class Muon(AdamW):
    """Orthogonalised momentum (Jordan et al. 2024) for convolution filters; AdamW for the rest.

    torch's own Muon takes matrices only, and uses bfloat16 even where that is emulated.
    """

    def __init__(self, parameters: Sequence[Tensor], weight_decay: float = 0) -> None:
        super().__init__(parameters, weight_decay)
        self._precision = torch.bfloat16 if has_bfloat16(parameters[0].device) else torch.float32

    @torch.no_grad()
    def step(self, rate: float) -> None:
        faster = _FASTER * rate
        for filters, state in zip(self.parameters, self.state, strict=True):
            if filters.ndim == 4 and filters.grad is not None:
                state["exp_avg"].lerp_(filters.grad, 1 - _MOMENTUM)
                ahead = filters.grad.lerp(state["exp_avg"], _MOMENTUM).movedim(1, -1)
                update = orthogonalised(ahead.flatten(1).to(self._precision)).reshape(ahead.shape)
                filters.mul_(1 - faster * self.weight_decay).sub_(
                    update.movedim(-1, 1), alpha=faster
                )
                filters.grad = None  # so that AdamW passes it over
        super().step(rate)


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
