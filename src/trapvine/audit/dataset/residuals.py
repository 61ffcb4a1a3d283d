"""What is left of an image once each pixel is predicted from its neighbours."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from trapvine.audit.dataset.pool import in_batches, shrink

SIDE = 32
_IMAGES_TO_FIT = 300
# The variance of two grey levels: finer detail than that is not worth amplifying.
_NOISE = (2 / 255) ** 2
_FLAT = 0.05


@dataclass(frozen=True)
class Residuals:
    """One whitening filter for all positions, so that it cannot learn a trigger away."""

    window: tuple[slice, slice]
    kernel: Tensor

    @classmethod
    def fit(cls, images: np.ndarray, window: tuple[slice, slice]) -> "Residuals":
        channels = images.shape[1]
        pixels = shrink(images[:_IMAGES_TO_FIT, :, *window], SIDE)
        patches = functional.unfold(pixels, 3).transpose(0, 1).flatten(1).double()
        variances, axes = torch.linalg.eigh(patches.cov())
        whitening = axes * (variances + _NOISE).rsqrt() @ axes.T
        kernel = whitening.reshape(channels, 9, channels, 3, 3)[:, 4]
        return cls(window, (kernel - kernel.mean((2, 3), keepdim=True)).float())

    def __call__(self, images: np.ndarray) -> Tensor:
        return in_batches(self._whiten, images[:, :, *self.window])

    def _whiten(self, images: np.ndarray) -> Tensor:
        padded = functional.pad(shrink(images, SIDE), (1, 1, 1, 1), "replicate")
        residuals = functional.conv2d(padded, self.kernel)
        # Busy regions would otherwise drown a faint pattern in the calm ones.
        height, width = residuals.shape[2:]
        energy = _blur(height) @ residuals.square().mean(1, keepdim=True) @ _blur(width).T
        return residuals * (energy + _FLAT).rsqrt()


def _blur(length: int) -> Tensor:
    near = ((torch.arange(length)[:, None] - torch.arange(length)).abs() <= 1).float()
    return near / near.sum(1, keepdim=True)


def views(height: int, width: int) -> list[tuple[slice, slice]]:
    """The whole image and, where that must shrink, its centre in full detail too."""
    whole = slice(0, height), slice(0, width)
    if max(height, width) <= SIDE:
        return [whole]
    top, left = max(height - SIDE, 0) // 2, max(width - SIDE, 0) // 2
    return [whole, (slice(top, top + SIDE), slice(left, left + SIDE))]
