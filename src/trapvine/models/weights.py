"""Store a network's weights, with the description that rebuilds it in the header."""

from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import nn

from trapvine.core import artifacts

Network = TypeVar("Network", bound=nn.Module)


def save_weights(network: nn.Module, path: Path, **description: Any) -> None:
    weights = {name: value.cpu() for name, value in network.state_dict().items()}
    artifacts.write_arrays(path, weights, **description)


def load_weights(network: Network, path: Path) -> Network:
    """Fill `network`, and freeze it for inference."""
    arrays = artifacts.read_arrays(path)
    network.load_state_dict({name: torch.from_numpy(array) for name, array in arrays.items()})
    return network.eval().requires_grad_(False)
