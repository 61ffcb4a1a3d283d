"""What an attack may know of a defence. Every detector fits this protocol."""

from typing import Protocol

import torch
from torch import Tensor

from trapvine.models.classifier import Classifier

# The logits, and each filter's differentiable margin. Above 0 means flagged.
Margins = tuple[Tensor, dict[str, Tensor]]

_RANDOM_DRAWS = 16


class Defence(Protocol):
    model: Classifier
    # Whether it sees every query of an attack, and not just the result.
    live: bool
    # Whether an attack may follow its margins in low precision.
    tolerates_rounding: bool

    def margins(self, images: Tensor) -> Margins: ...


def worst_margin(logits: Tensor, margins: dict[str, Tensor]) -> Tensor:
    """One score for each image: above 0 means flagged."""
    if not margins:
        return logits.new_full((len(logits),), -1.0)
    return torch.stack(list(margins.values())).amax(0)


@torch.no_grad()
def draws_for(defence: Defence) -> int:
    """How often to ask about an image: once, unless the answers differ from call to call."""
    model, generator = defence.model, torch.Generator().manual_seed(0)
    images = torch.rand(2, *model.shape, generator=generator).to(model.device)
    first, *others = (
        torch.column_stack([logits, *margins.values()])
        for logits, margins in map(defence.margins, [images] * _RANDOM_DRAWS)
    )
    return 1 if all(first.allclose(other, equal_nan=True) for other in others) else _RANDOM_DRAWS


def averaged_if_random(defence: Defence) -> Defence:
    return defence if draws_for(defence) == 1 else _Averaged(defence)


class _Averaged:
    """Expectation over transformation: the worst margin of several draws, their mean gradient."""

    tolerates_rounding = False

    def __init__(self, defence: Defence) -> None:
        self._defence, self.model, self.live = defence, defence.model, defence.live

    def margins(self, images: Tensor) -> Margins:
        logits, margins = self._defence.margins(images.repeat(_RANDOM_DRAWS, 1, 1, 1))
        for name, margin in margins.items():
            draws = margin.view(_RANDOM_DRAWS, -1)
            margins[name] = with_gradient_of(draws.mean(0), draws.amax(0))
        return logits.unflatten(0, (_RANDOM_DRAWS, -1)).mean(0), margins


def with_gradient_of(source: Tensor, values: Tensor) -> Tensor:
    """`values` in the forward pass, and `source` in the backward pass."""
    return values.detach() + (source - source.detach())
