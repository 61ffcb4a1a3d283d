"""Put the weights of a safetensors file into a network that the user names."""

import math
from pathlib import Path

import torch
from torch import nn

from trapvine.config.vcae import AUTOENCODERS
from trapvine.core.errors import TrapvineError
from trapvine.models.builders import call_builder
from trapvine.models.weights import Weights, fill, own_description, read_weights
from trapvine.vcae.autoencoder import Autoencoder, Shape

_CHOICES = f"{', '.join(AUTOENCODERS)}, or module:function for a function of yours that builds it"


def load_state_dict(path: Path, architecture: str | None, shape: Shape) -> nn.Module:
    weights = read_weights(path)
    # The header is the suspect's, so it may choose a built-in network and never name code.
    stated = own_description(path, "autoencoder").get("architecture")
    architecture = architecture or (stated if stated in AUTOENCODERS else None)
    if architecture is None:
        raise TrapvineError(f"{path} holds only weights. Set `architecture` to {_CHOICES}.")
    if ":" in architecture:
        network = call_builder(architecture)
    elif architecture not in AUTOENCODERS:
        raise TrapvineError(f"Unknown architecture {architecture!r}. Use {_CHOICES}.")
    try:
        if architecture in AUTOENCODERS:
            # Nothing is allocated until the sizes are known to agree with the file.
            with torch.device("meta"):
                network = Autoencoder(architecture, shape, *_sizes(architecture, weights, shape))
            if weights.keys() != network.state_dict().keys():
                weights = _rename(weights, network.state_dict())
        fill(network, weights, path)
    except (RuntimeError, TrapvineError) as error:
        raise TrapvineError(
            f"The weights in {path} do not fit the architecture {architecture} on images of shape "
            f"{shape}: {error} Check the trusted images' size, and set `architecture` to "
            f"{_CHOICES}."
        ) from error
    return network


def _sizes(architecture: str, weights: Weights, shape: Shape) -> tuple[int, int]:
    """The hidden and latent widths."""
    shapes = [tuple(value.shape) for value in weights.values() if value.numel()]
    matrices = [sides for sides in shapes if len(sides) == 2]
    if architecture == "conv":
        hidden = max((sides[0] for sides in shapes if sides[2:] == (3, 3)), default=0)
        latents = [min(sides) for sides in matrices]
    else:
        pixels = math.prod(shape)
        hidden = max((rows for rows, columns in matrices if columns == pixels), default=0)
        latents = [rows for rows, columns in matrices if columns == hidden and rows != pixels]
    if not (hidden and latents):
        raise RuntimeError(f"its layers have shapes {[s for s in shapes if len(s) > 1]}.")
    return hidden, latents[0]


def _rename(weights: Weights, expected: Weights) -> Weights:
    """Tell each layer by its shape, for files that use their own names."""
    left, renamed = dict(weights), {}
    for layer in [name.removesuffix("weight") for name in expected if name.endswith("weight")]:
        sides = expected[f"{layer}weight"].shape
        found = [name for name in left if name.endswith("weight") and left[name].shape == sides]
        if len(found) != 1:
            raise RuntimeError(f"{len(found)} layers have shape {tuple(sides)}, where one should.")
        renamed[f"{layer}weight"] = left.pop(found[0])
        no_bias = torch.zeros(expected[f"{layer}bias"].shape)
        renamed[f"{layer}bias"] = left.pop(f"{found[0].removesuffix('weight')}bias", no_bias)
    if left:
        raise RuntimeError(f"it has no place for {sorted(left)}.")
    return renamed
