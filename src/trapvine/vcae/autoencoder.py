"""The autoencoders, and their training."""

import math
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from trapvine.compute.batches import pixel_source
from trapvine.compute.checkpoints import Checkpoint
from trapvine.config.vcae import AutoencoderRecipe
from trapvine.core import artifacts
from trapvine.models.weights import load_weights, save_weights
from trapvine.training.loop import train

Shape = tuple[int, int, int]


class Autoencoder(nn.Module):
    """`encoder` takes images (NCHW, in [0, 1]) to latents, and `decoder` takes them back."""

    def __init__(self, architecture: str, shape: Shape, hidden: int, latent: int) -> None:
        super().__init__()
        self.description = {
            "architecture": architecture,
            "shape": list(shape),
            "hidden": hidden,
            "latent": latent,
        }
        if architecture == "conv":
            self.encoder, self.decoder = _convolutional(shape, hidden, latent)
        else:
            self.encoder, self.decoder = _dense(shape, hidden, latent, architecture == "mlp")

    def forward(self, images: Tensor) -> Tensor:
        return self.decoder(self.encoder(images))

    def save(self, path: Path) -> None:
        save_weights(self, path, autoencoder=self.description)

    @classmethod
    def load(cls, path: Path) -> "Autoencoder":
        return load_weights(cls(**artifacts.read_header(path)["autoencoder"]), path)


def _dense(shape: Shape, hidden: int, latent: int, nonlinear: bool) -> tuple[nn.Module, nn.Module]:
    pixels = math.prod(shape)
    between = nn.ReLU if nonlinear else nn.Identity
    encoder = nn.Sequential(
        nn.Flatten(), nn.Linear(pixels, hidden), between(), nn.Linear(hidden, latent)
    )
    decoder = nn.Sequential(
        nn.Linear(latent, hidden),
        between(),
        nn.Linear(hidden, pixels),
        nn.ReLU(),
        nn.Unflatten(1, tuple(shape)),
    )
    return encoder, decoder


def _convolutional(shape: Shape, hidden: int, latent: int) -> tuple[nn.Module, nn.Module]:
    channels, height, width = shape
    narrow = max(hidden // 2, 1)
    coarse = (hidden, math.ceil(height / 4), math.ceil(width / 4))
    encoder = nn.Sequential(
        nn.Conv2d(channels, narrow, 3, stride=2, padding=1),
        nn.ReLU(),
        nn.Conv2d(narrow, hidden, 3, stride=2, padding=1),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(math.prod(coarse), latent),
    )
    decoder = nn.Sequential(
        nn.Linear(latent, math.prod(coarse)),
        nn.ReLU(),
        nn.Unflatten(1, coarse),
        nn.ConvTranspose2d(hidden, narrow, 4, stride=2, padding=1),
        nn.ReLU(),
        nn.ConvTranspose2d(narrow, channels, 4, stride=2, padding=1),
        # Negative padding crops sides that are no multiple of four.
        nn.ZeroPad2d((0, width - 4 * coarse[2], 0, height - 4 * coarse[1])),
    )
    return encoder, decoder


def train_autoencoder(
    images: np.ndarray,
    recipe: AutoencoderRecipe,
    seed: int,
    device: torch.device | str = "cpu",
    checkpoint: Checkpoint | None = None,
    rows: np.ndarray | None = None,
) -> Autoencoder:
    """Fit an autoencoder by mean squared error to uint8 images, or to those of them at `rows`."""
    rows = np.arange(len(images)) if rows is None else rows
    torch.manual_seed(seed)
    _, channels, height, width = images.shape
    model = Autoencoder(
        recipe.architecture, (channels, height, width), recipe.hidden, recipe.latent
    )
    model.to(device)
    pixels = pixel_source(images, rows, torch.device(device))

    def batch_loss(positions: Tensor) -> Tensor:
        batch = pixels(positions)
        return nn.functional.mse_loss(model(batch), batch)

    train(model, batch_loss, len(rows), recipe, seed, checkpoint)
    return model.requires_grad_(False)
