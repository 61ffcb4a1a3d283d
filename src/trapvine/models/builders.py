"""How each family in `config/architectures.py` is built, from a request and the name's fields."""

from collections.abc import Callable
from typing import NamedTuple

from torch import nn

from trapvine.core.plugins import resolve
from trapvine.models.networks import small_network, smooth_network, wide_resnet
from trapvine.models.pretrained import ZooNetwork


class Request(NamedTuple):
    channels: int
    outputs: int
    width: int
    pretrained: bool


BUILDERS: dict[str, Callable[..., nn.Module]] = {
    "small": lambda wanted: small_network(wanted.channels, wanted.outputs, wanted.width),
    "smooth": lambda wanted: smooth_network(wanted.channels, wanted.outputs, wanted.width),
    "wrn": lambda wanted, depth, widening: wide_resnet(
        wanted.channels, wanted.outputs, int(depth), int(widening)
    ),
    "torchvision": lambda wanted, name: ZooNetwork(
        f"torchvision/{name}", wanted.outputs, wanted.pretrained
    ),
    "timm": lambda wanted, name: ZooNetwork(f"timm/{name}", wanted.outputs, wanted.pretrained),
    "own": lambda wanted, reference: resolve(reference)(wanted.outputs),
}
