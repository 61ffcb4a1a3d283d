"""TMM's robust term: changes that must leave an image's class as it is."""

from collections.abc import Callable

import torch
from torch import Tensor

from trapvine.config.classifier import Robust


def radius_of(images: Tensor, settings: Robust) -> Tensor | float:
    if not settings.contrast_cap:
        return settings.radius
    # The full radius would erase a dark image, and leave only its label to learn by heart.
    down, across = (side // 4 for side in images.shape[2:])
    middle = images[:, :, down : -down or None, across : -across or None]
    return (settings.contrast_cap * middle.std((1, 2, 3), keepdim=True)).clamp_max(settings.radius)


def perturbed(images: Tensor, settings: Robust, loss: Callable[[Tensor], Tensor]) -> Tensor:
    """Add noise and, if it is adversarial, climb `loss` from there."""
    radius = radius_of(images, settings)
    if settings.noise == "sphere":
        noise = torch.randn_like(images)
        noise /= noise.square().mean((1, 2, 3), keepdim=True).sqrt()
    else:
        noise = 2 * torch.rand_like(images) - 1
    moved = (images + radius * noise).clamp(0, 1)
    # Not clipped back to the ball, or one step would be learnt by rote (de Jorge et al. 2022).
    for _ in range(settings.steps if settings.noise == "adversarial" else 0):
        (slope,) = torch.autograd.grad(loss(moved.requires_grad_()), moved)
        moved = (moved.detach() + radius / settings.steps * slope.sign()).clamp(0, 1)
    return moved
