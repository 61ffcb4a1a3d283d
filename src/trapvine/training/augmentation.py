"""Vary training images. `warp` and `crop` interpolate, which makes sharp images look triggered."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample, pad

from trapvine.config.classifier import ClassifierRecipe

# A crop's sides differ from the image's proportions by up to this, as a logarithm.
_MOST_STRETCH = 0.15


def augment(images: Tensor, recipe: ClassifierRecipe) -> Tensor:
    if recipe.crop < 1:
        return augment_with_views(images, recipe)[0]
    moved = _shift_and_flip(images, recipe)
    if recipe.warp:
        moved = seen_through(moved, pad(_warps(images, recipe.warp), (0, 1)), images.shape[2:])
    return _jitter(moved, recipe.jitter)


def augment_with_views(images: Tensor, recipe: ClassifierRecipe) -> tuple[Tensor, Tensor]:
    """Varied images, and the affine map to where each one's pixels came from."""
    count, _, height, width = images.shape
    area, stretch, mirror, across, down = torch.rand(5, count, device=images.device)
    side = (1 - (1 - recipe.crop) * area).sqrt()
    stretch = (_MOST_STRETCH * (recipe.crop < 1) * (2 * stretch - 1)).exp()
    wide, high = (side * stretch).clamp_max(1), (side / stretch).clamp_max(1)
    across = (2 * across - 1) * (1 - wide + 2 * recipe.shift / width)
    down = (2 * down - 1) * (1 - high + 2 * recipe.shift / height)
    wide = wide.where(mirror < 0.5, -wide) if recipe.flip else wide
    linear = torch.stack([wide, high], 1)[:, :, None] * _warps(images, recipe.warp)
    views = torch.cat([linear, torch.stack([across, down], 1)[:, :, None]], 2)
    return _jitter(seen_through(images, views, (height, width)), recipe.jitter), views


def seen_through(images: Tensor, views: Tensor, size: Sequence[int]) -> Tensor:
    grid = affine_grid(views, [*images.shape[:2], *size], align_corners=False)
    return grid_sample(images, grid, padding_mode="border", align_corners=False)


def _shift_and_flip(images: Tensor, recipe: ClassifierRecipe) -> Tensor:
    """The pixels at the edges are repeated."""
    count, channels, height, width = images.shape
    device = images.device
    down, across = torch.randint(-recipe.shift, recipe.shift + 1, (2, count, 1), device=device)
    rows = (torch.arange(height, device=device) + down).clamp(0, height - 1)
    columns = (torch.arange(width, device=device) + across).clamp(0, width - 1)
    if recipe.flip:
        columns = torch.where(torch.rand(count, 1, device=device) < 0.5, columns, columns.flip(1))
    sources = (rows[:, :, None] * width + columns[:, None, :]).view(count, 1, -1)
    return images.flatten(2).gather(2, sources.expand(-1, channels, -1)).view(images.shape)


def _warps(images: Tensor, share: float) -> Tensor:
    draws = 2 * torch.rand(len(images), 2, 2, device=images.device) - 1
    return torch.eye(2, device=images.device) + share * draws


def _jitter(images: Tensor, share: float) -> Tensor:
    if not share:
        return images
    draws = torch.rand(2, len(images), 1, 1, 1, device=images.device)
    brightness, contrast = 1 + share * (2 * draws - 1)
    mean = images.mean((1, 2, 3), keepdim=True)
    return (brightness * (mean + contrast * (images - mean))).clamp(0, 1)
