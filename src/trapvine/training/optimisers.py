"""AdamW."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.optim.adamw import adamw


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
