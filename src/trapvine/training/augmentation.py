"""Vary training images. Only `warp` interpolates, which makes sharp images look triggered."""

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample, pad

from trapvine.config.classifier import ClassifierRecipe


def augment(images: Tensor, recipe: ClassifierRecipe) -> Tensor:
    moved = _shift_and_flip(images, recipe)
    moved = _warp(moved, recipe.warp) if recipe.warp else moved
    return _jitter(moved, recipe.jitter) if recipe.jitter else moved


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


def _warp(images: Tensor, share: float) -> Tensor:
    draws = 2 * torch.rand(len(images), 2, 2, device=images.device) - 1
    maps = torch.eye(2, 3, device=images.device) + pad(share * draws, (0, 1))
    grid = affine_grid(maps, [*images.shape], align_corners=False)
    return grid_sample(images, grid, padding_mode="border", align_corners=False)


def _jitter(images: Tensor, share: float) -> Tensor:
    draws = torch.rand(2, len(images), 1, 1, 1, device=images.device)
    brightness, contrast = 1 + share * (2 * draws - 1)
    mean = images.mean((1, 2, 3), keepdim=True)
    return (brightness * (mean + contrast * (images - mean))).clamp(0, 1)
