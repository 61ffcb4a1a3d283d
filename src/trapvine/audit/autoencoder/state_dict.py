"""Put the weights of a safetensors file into a network that the user names."""

import json
import math
from pathlib import Path

import safetensors
import torch
from torch import Tensor, nn

from trapvine.core.artifacts import HEADER_KEY
from trapvine.core.errors import TrapvineError
from trapvine.core.plugins import resolve
from trapvine.vcae.autoencoder import Autoencoder, Shape

BUILT_IN = ("linear", "mlp", "conv")
_CHOICES = f"{', '.join(BUILT_IN)}, or module:function for a function of yours that builds it"

Weights = dict[str, Tensor]


def load_state_dict(path: Path, architecture: str | None, shape: Shape) -> nn.Module:
    try:
        with safetensors.safe_open(path, "pt") as file:
            architecture = architecture or _own_architecture(file.metadata())
            weights = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise TrapvineError(f"{path} is cut short or damaged ({error}). Copy it again.") from error
    if architecture is None:
        raise TrapvineError(f"{path} holds only weights. Set `architecture` to {_CHOICES}.")
    try:
        if architecture in BUILT_IN:
            return _built_in(architecture, weights, shape)
        network = _users_own(architecture)
        network.load_state_dict(weights)
        return network
    except RuntimeError as error:
        raise TrapvineError(
            f"The weights in {path} do not fit the architecture {architecture} on images of shape "
            f"{shape}: {error} Check the trusted images' size, and set `architecture` to "
            f"{_CHOICES}."
        ) from error


def _own_architecture(metadata: dict[str, str] | None) -> str | None:
    """The header is the suspect's, so it may choose a built-in network and never name code."""
    try:
        name = json.loads((metadata or {})[HEADER_KEY])["autoencoder"]["architecture"]
    except (KeyError, TypeError, ValueError):
        return None
    return name if name in BUILT_IN else None


def _users_own(architecture: str) -> nn.Module:
    if ":" not in architecture:
        raise TrapvineError(f"Unknown architecture {architecture!r}. Use {_CHOICES}.")
    try:
        network = resolve(architecture)()
    except TypeError as error:
        raise TrapvineError(
            f"Could not call {architecture}: {error}. It must be a function without arguments."
        ) from error
    if not isinstance(network, nn.Module):
        raise TrapvineError(
            f"{architecture} returned a {type(network).__name__}. It must return a torch.nn.Module."
        )
    return network


def _built_in(architecture: str, weights: Weights, shape: Shape) -> nn.Module:
    # Nothing is allocated until the sizes are known to agree with the file.
    with torch.device("meta"):
        network = Autoencoder(architecture, shape, *_sizes(architecture, weights, shape))
    expected = network.state_dict()
    if weights.keys() != expected.keys():
        weights = _rename(weights, expected)
    network.load_state_dict({name: value.float() for name, value in weights.items()}, assign=True)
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
