"""Autoencoders to audit: trapvine's own three, and kinds that other people build."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from trapvine.config.vcae import AutoencoderRecipe
from trapvine.training.loop import train
from trapvine.vcae.autoencoder import Shape, train_autoencoder


def _deep_sigmoid(shape: Shape, hidden: int, latent: int) -> nn.Module:
    pixels = math.prod(shape)
    widths = [pixels, hidden, hidden // 2, latent, hidden // 2, hidden]
    layers: list[nn.Module] = [nn.Flatten()]
    for position in range(5):
        layers.append(nn.Linear(widths[position], widths[position + 1]))
        layers.append(nn.Identity() if position == 2 else nn.ReLU())
    return nn.Sequential(*layers, nn.Linear(hidden, pixels), nn.Sigmoid(), nn.Unflatten(1, shape))


def _tanh_unbounded(shape: Shape, hidden: int, latent: int) -> nn.Module:
    pixels = math.prod(shape)
    return nn.Sequential(
        *(nn.Flatten(), nn.Linear(pixels, hidden), nn.Tanh(), nn.Linear(hidden, latent)),
        *(nn.Linear(latent, hidden), nn.Tanh(), nn.Linear(hidden, pixels), nn.Unflatten(1, shape)),
    )


def _fully_convolutional(shape: Shape, hidden: int, latent: int) -> nn.Module:
    """Its latent is a feature map at a quarter of the size, with `latent` channels."""
    channels, height, width = shape
    return nn.Sequential(
        *(nn.Conv2d(channels, hidden, 3, 2, 1), nn.BatchNorm2d(hidden), nn.ReLU()),
        *(nn.Conv2d(hidden, latent, 3, 2, 1), nn.Upsample(scale_factor=2)),
        *(nn.Conv2d(latent, hidden, 3, 1, 1), nn.ReLU(), nn.Upsample((height, width))),
        *(nn.Conv2d(hidden, channels, 3, 1, 1), nn.Sigmoid()),
    )


OTHER_KINDS = {"sigmoid": _deep_sigmoid, "tanh": _tanh_unbounded, "fullconv": _fully_convolutional}


def train_kind(kind: str, images: np.ndarray, recipe: AutoencoderRecipe, seed: int) -> nn.Module:
    """Train an autoencoder of `kind`, whatever architecture `recipe` names."""
    if kind not in OTHER_KINDS:
        return train_autoencoder(images, recipe.model_copy(update={"architecture": kind}), seed)
    torch.manual_seed(seed)
    model = OTHER_KINDS[kind](images.shape[1:], recipe.hidden, recipe.latent)
    pixels = torch.from_numpy(images)

    def batch_loss(positions: Tensor) -> Tensor:
        batch = pixels[positions] / 255
        return nn.functional.mse_loss(model(batch), batch)

    train(model, batch_loss, len(images), recipe, seed)
    return model.requires_grad_(False)
