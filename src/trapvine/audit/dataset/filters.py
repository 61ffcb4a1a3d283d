"""Cosine filters, which nearly decorrelate natural images and so expose what was added to them."""

import functools

import numpy as np
import torch
from scipy.fft import dct
from torch import Tensor
from torch.nn.functional import conv2d

# About the error of rounding to 8 bits, in grey levels. Anything smaller is not amplified.
NOISE_FLOOR = 0.3
_SAMPLE = 1024


@functools.cache
def cosines(size: int, device: torch.device) -> Tensor:
    """The matrix of the orthonormal discrete cosine transform."""
    return torch.from_numpy(dct(np.eye(size, dtype=np.float32), norm="ortho", axis=0)).to(device)


def local_spectra(images: Tensor, stride: int = 1) -> Tensor:
    """The cosine transform of each 3x3 window, over colour too: nine planes for a channel."""
    channels, space = images.shape[1], cosines(3, images.device)
    filters = torch.einsum("ac,bh,dw->abdchw", cosines(channels, images.device), space, space)
    floats = images.float().contiguous(memory_format=torch.channels_last)
    return conv2d(floats, filters.flatten(0, 2), stride=stride)


class Whitener:
    """Gives each spatial frequency of each opponent colour the same size, over `images`."""

    def __init__(self, images: Tensor) -> None:
        sample = images[:: 1 + len(images) // _SAMPLE]
        self._colour, self._down, self._across = (
            cosines(size, sample.device) for size in sample.shape[1:]
        )
        spectra = self._spectra(sample)
        self._centre = spectra.median(0).values
        # Unlike the variance, this hardly grows when a few images hold a strong trigger.
        self._scale = (spectra - self._centre).abs().mean(0) + NOISE_FLOOR

    def __call__(self, images: Tensor) -> Tensor:
        return self._down.T @ ((self._spectra(images) - self._centre) / self._scale) @ self._across

    def pixel_weights(self, template: Tensor) -> Tensor:
        """Weights on raw pixels that give a whitened image's product with it, less a constant."""
        spectra = self._down @ template @ self._across.T / self._scale
        spatial = self._down.T @ spectra @ self._across
        return (self._colour.T @ spatial.flatten(-2)).view(template.shape)

    def _spectra(self, images: Tensor) -> Tensor:
        spatial = self._down @ images.float() @ self._across.T
        return (self._colour @ spatial.flatten(2)).view(images.shape)
