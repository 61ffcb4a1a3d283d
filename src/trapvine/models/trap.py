"""TMM's trap ring: the triggers that surround each image."""

import math

import torch
from torch import Tensor, nn

from trapvine.backdoors.stamp import patch_pattern, stamp
from trapvine.config.classifier import Trap
from trapvine.core.errors import TrapvineError


class TrapRing(nn.Module):
    pattern: Tensor

    def __init__(self, settings: Trap, shape: tuple[int, int, int], seed: int = 0) -> None:
        super().__init__()
        channels, height, width = shape
        row, column = settings.spot
        if row + settings.size > height or column + settings.size > width:
            raise TrapvineError(
                f"A trap trigger of {settings.size} pixels at row {row}, column {column} does not "
                f"fit in {height}x{width} images. Change trap.size or trap.spot."
            )
        self.settings = settings
        pattern = patch_pattern(settings.pattern, channels, settings.size, seed)
        self.register_buffer("pattern", pattern)

    def scatter(self, images: Tensor) -> Tensor:
        """Stamp each image at a random place and opacity, as in training."""
        settings, (count, _, height, width) = self.settings, images.shape
        low, high = settings.opacity
        at_spot, along, down, across = torch.rand(4, count, device=images.device)
        if settings.distribution == "uniform":
            opacity = low + (high - low) * along
        else:
            opacity = low * (math.log(high / low) * along).exp()
        top, left = (
            torch.where(
                at_spot < settings.spot_share, spot, (draw * (side - settings.size + 1)).long()
            )
            for spot, draw, side in zip(settings.spot, (down, across), (height, width), strict=True)
        )
        return stamp(images, self.pattern, opacity, top, left)

    def probe(self, images: Tensor, opacity: float | None = None) -> Tensor:
        """Stamp each image at the fixed spot; by default as faintly as training ever did."""
        opacity = opacity or self.settings.opacity[0]
        return stamp(images, self.pattern, opacity, *self.settings.spot)
