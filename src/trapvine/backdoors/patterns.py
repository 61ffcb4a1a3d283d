"""The patches and pictures that several triggers share."""

import numpy as np
import torch
from numpy.random import Generator
from PIL import Image, ImageDraw
from torch import Tensor

from trapvine.backdoors.stamp import patch_pattern
from trapvine.backdoors.trigger import Shape
from trapvine.core.errors import TrapvineError
from trapvine.data.images import read_image

PUBLISHED_SIDE = 32
_CANVAS, _SHAPES = 256, 14


def patch_side(given: int | None, published: int, shape: Shape, across: int = 1) -> int:
    """`given`, or `published` grown with the image. `across` such patches must fit in a row."""
    _, height, width = shape
    side = given or published * max(1, min(height, width) // PUBLISHED_SIDE)
    if side * across > min(height, width):
        raise TrapvineError(
            f"A trigger with patches of {side} pixels does not fit in {height}x{width} images. "
            "Lower the poison's size."
        )
    return side


def enlarge(pattern: Tensor, height: int, width: int) -> Tensor:
    """Repeat the pixels of a CHW pattern."""
    return torch.nn.functional.interpolate(pattern[None], (height, width), mode="nearest-exact")[0]


def patch(name: str, channels: int, side: int, seed: int) -> Tensor:
    rng = np.random.default_rng(seed)
    if name == "picture":
        return picture((channels, side, side), rng)
    if name == "binary":
        # Five white cells and four black ones, so that it shows on any background.
        cells = torch.from_numpy(rng.permutation(9) < 5).float().view(1, 3, 3)
        return enlarge(cells, side, side).expand(channels, -1, -1)
    return patch_pattern(name, channels, side, seed)


def picture(shape: Shape, rng: Generator) -> Tensor:
    """A cartoon of flat colours and dark outlines on white, in place of the papers' Hello Kitty."""
    canvas = Image.new("RGB", (_CANVAS, _CANVAS), "white")
    pen = ImageDraw.Draw(canvas)
    for reach in np.linspace(0.4, 0.06, _SHAPES) * _CANVAS:
        centre, radii = rng.uniform(0.1, 0.9, 2) * _CANVAS, rng.uniform(0.5, 1, 2) * reach
        colour = tuple(rng.integers(256, size=3).tolist())
        pen.ellipse([*(centre - radii), *(centre + radii)], colour, "black", _CANVAS // 48)
    return torch.tensor(read_image(canvas, shape)) / 255
