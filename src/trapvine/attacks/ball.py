"""The images that an attack may return: within `eps` of the clean ones, and in [0, 1]."""

from typing import Literal

import torch
from torch import Tensor

Norm = Literal["linf", "l2"]


class LinfBall:
    def __init__(self, centres: Tensor, eps: float) -> None:
        self.centres, self.eps = centres, eps
        # What each value moves by if the budget is spread evenly.
        self.per_value = eps
        self._lower, self._upper = (centres - eps).clamp_min(0), (centres + eps).clamp_max(1)

    def project(self, images: Tensor) -> Tensor:
        return images.clamp(self._lower, self._upper)

    def steepest(self, images: Tensor, gradient: Tensor) -> Tensor:
        """The step of norm 1 against which a linear loss falls most."""
        return gradient.sign()

    def random(self) -> Tensor:
        return self.project(self.centres + self.per_value * torch.randn_like(self.centres).sign())

    def repaint(self, images: Tensor, region: Tensor, signs: Tensor) -> Tensor:
        """A proposal of random search, which changes `region` in the direction of `signs`."""
        return self.project(images + 2 * self.eps * signs * region)


class L2Ball(LinfBall):
    def __init__(self, centres: Tensor, eps: float) -> None:
        self.centres, self.eps = centres, eps
        self.per_value = eps / centres.shape[1:].numel() ** 0.5

    def project(self, images: Tensor) -> Tensor:
        # Clipping first wastes none of the budget, and shrinking afterwards stays in [0, 1].
        change = images.clamp(0, 1) - self.centres
        return (self.centres + change * (self.eps / _lengths(change)).clamp_max(1)).clamp(0, 1)

    def steepest(self, images: Tensor, gradient: Tensor) -> Tensor:
        free = gradient * torch.where(gradient > 0, images > 0, images < 1)
        return free / _lengths(free)

    def repaint(self, images: Tensor, region: Tensor, signs: Tensor) -> Tensor:
        return self.project(images + self.per_value * signs * region)


BALLS: dict[Norm, type[LinfBall]] = {"linf": LinfBall, "l2": L2Ball}


def _lengths(changes: Tensor) -> Tensor:
    # A saturated model's gradient can be so small that its square is 0 in float32.
    scale = changes.abs().amax((1, 2, 3), keepdim=True).clamp_min(1e-30)
    return scale * (changes / scale).norm(dim=(1, 2, 3), keepdim=True, p=2).clamp_min(1)


def random_squares(images: Tensor, side: int) -> Tensor:
    """A mask with one square for each image. It may overhang, so that borders get their share."""

    def span(length: int) -> Tensor:
        starts = torch.randint(1 - side, length, (len(images), 1), device=images.device)
        offsets = torch.arange(length, device=images.device) - starts
        return (offsets >= 0) & (offsets < side)

    return span(images.shape[2])[:, None, :, None] & span(images.shape[3])[:, None, None, :]
