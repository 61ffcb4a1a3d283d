"""Trapdoors (Shan et al. 2020): one faint pattern for each class, which leads to that class."""

import torch
from torch import Tensor, nn

from trapvine.backdoors.stamp import stamp
from trapvine.config.classifier import Trapdoor
from trapvine.core.errors import TrapvineError


class Trapdoors(nn.Module):
    patches: Tensor
    corners: Tensor

    def __init__(
        self, settings: Trapdoor, shape: tuple[int, int, int], classes: int, seed: int = 0
    ) -> None:
        super().__init__()
        channels, height, width = shape
        size, each = settings.size, (settings.patches, classes)
        if size > min(height, width):
            raise TrapvineError(
                f"A trapdoor's patch of {size} pixels does not fit in {height}x{width} images. "
                "Lower trapdoor.size."
            )
        self.settings = settings
        generator = torch.Generator().manual_seed(seed)
        patches = torch.rand(*each, channels, size, size, generator=generator)
        corners = [
            torch.randint(side - size + 1, each, generator=generator) for side in (height, width)
        ]
        self.register_buffer("patches", patches)
        self.register_buffer("corners", torch.stack(corners, 1))

    def forward(self, images: Tensor, classes: Tensor) -> Tensor:
        """Give each image the pattern of its entry in `classes`."""
        for patch, (top, left) in zip(self.patches, self.corners, strict=True):
            images = stamp(
                images, patch[classes], self.settings.opacity, top[classes], left[classes]
            )
        return images
