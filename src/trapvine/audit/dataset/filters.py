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


def whitened(images: Tensor) -> Tensor:
    """With the same size for each spatial frequency of each opponent colour, over `images`."""
    colour, down, across = (cosines(size, images.device) for size in images.shape[1:])

    def spectra(part: Tensor) -> Tensor:
        return (colour @ (down @ part.float() @ across.T).flatten(2)).view(part.shape)

    sample = spectra(images[:: 1 + len(images) // _SAMPLE])
    centre = sample.median(0).values
    # Unlike the variance, this hardly grows when a few images hold a strong trigger.
    scale = (sample - centre).abs().mean(0) + NOISE_FLOOR
    white = torch.empty(images.shape, device=images.device)
    for part, out in zip(images.split(_SAMPLE), white.split(_SAMPLE), strict=True):
        out.copy_(down.T @ ((spectra(part) - centre) / scale) @ across)
    return white
