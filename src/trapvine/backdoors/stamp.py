"""Stamp a pattern on a batch of images: TMM's equation 1, and every planted backdoor."""

import torch
from torch import Tensor


def stamp(
    images: Tensor, pattern: Tensor, opacity: Tensor | float, top: Tensor | int, left: Tensor | int
) -> Tensor:
    """Blend `pattern` (CHW) into a copy of `images`.

    `pattern`, `opacity`, `top` and `left` are each one for all, or one for each image.
    """
    count, device = len(images), images.device
    height, width = pattern.shape[-2:]
    stamped = images.clone()
    if isinstance(top, int) and isinstance(left, int) and isinstance(opacity, float):
        # A slice is far quicker than indexing, which a guard's probe of one image feels.
        stamped[..., top : top + height, left : left + width].lerp_(pattern, opacity)
        return stamped

    def per_image(value: Tensor | float) -> Tensor:
        # Filled on the device: copying a number to a GPU would wait for it.
        values = value if isinstance(value, Tensor) else torch.full((), value, device=device)
        return values.expand(count)[:, None, None]

    window = (
        torch.arange(count, device=device)[:, None, None],
        slice(None),
        per_image(top) + torch.arange(height, device=device)[:, None],
        per_image(left) + torch.arange(width, device=device),
    )
    # Indexing moves the channels last.
    stamped[window] = torch.lerp(
        images[window], pattern.movedim(-3, -1), per_image(opacity)[..., None].to(images.dtype)
    )
    return stamped


def checkerboard(channels: int, size: int) -> Tensor:
    """Red and green squares of one pixel; white and black on a single channel."""
    steps = torch.arange(size)
    odd = ((steps[:, None] + steps) % 2).float()
    return torch.stack([1 - odd, odd, torch.zeros_like(odd)][:channels])


def patch_pattern(name: str, channels: int, size: int, seed: int) -> Tensor:
    """A square pattern: `white`, `checkerboard`, or `random` colours drawn from `seed`."""
    if name == "white":
        return torch.ones(channels, size, size)
    if name == "checkerboard":
        return checkerboard(channels, size)
    return torch.rand(channels, size, size, generator=torch.Generator().manual_seed(seed))
