"""Turn what a caller hands to a guard into float images, or refuse it."""

import os
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from trapvine.core.errors import TrapvineError
from trapvine.data.images import Decoding, Shape, read_image

One = Tensor | np.ndarray | Image.Image | str | os.PathLike[str] | bytes
Images = One | Iterable[One]


def as_batch(images: Images, shape: Shape, decoding: Decoding | None) -> Tensor:
    """Files and PIL images are converted and resized. Tensors and arrays must already fit."""
    if isinstance(images, np.ndarray) and images.dtype.kind in "OU":  # such as a column of paths
        return as_batch(images.tolist(), shape, decoding)
    if isinstance(images, Tensor | np.ndarray):
        return _from_array(images, shape)
    if isinstance(images, Image.Image | str | os.PathLike | bytes):
        source = images if isinstance(images, Image.Image | bytes) else Path(images)
        return torch.tensor(read_image(source, shape, decoding))[None] / 255
    if not isinstance(images, Iterable):
        raise TrapvineError(
            f"Expected tensors, arrays, PIL images or paths, not {type(images).__name__}."
        )
    parts = [as_batch(image, shape, decoding) for image in images]
    return torch.cat(parts or [torch.empty(0, *shape)])


def _from_array(array: Tensor | np.ndarray, shape: Shape) -> Tensor:
    images = array.detach() if isinstance(array, Tensor) else torch.from_numpy(np.array(array))
    channels, height, width = shape
    if images.dtype == torch.uint8:
        images = _channels_first(images, shape) / 255
    elif not images.is_floating_point():
        raise TrapvineError(f"Images must be floats in [0, 1] or uint8, not {array.dtype}.")
    if images.ndim > 4 or images.shape[-3:] != shape:
        raise TrapvineError(
            f"Images must have the shape [N, {channels}, {height}, {width}], "
            f"not {list(array.shape)}."
        )
    if images.numel():
        low, high = map(float, images.aminmax())
        if not 0 <= low <= high <= 1:  # which NaN fails too
            raise TrapvineError(
                f"Float images must lie in [0, 1], but these run from {low:g} to {high:g}. "
                "Do not normalise them: the model does."
            )
    return (images if images.ndim == 4 else images[None]).float()


def _channels_first(images: Tensor, shape: Shape) -> Tensor:
    """Accept uint8 images as files and `train.npz` hold them: HWC, or HW for one channel."""
    channels, height, width = shape
    if images.shape[-3:] == shape:
        return images
    if images.shape[-3:] == (height, width, channels):
        return images.movedim(-1, -3)
    return images.unsqueeze(-3) if channels == 1 and images.ndim in (2, 3) else images
