"""How each family in `config/architectures.py` is built, from a request and the name's fields."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from torch import nn

from trapvine.config.architectures import parse_architecture
from trapvine.core.errors import TrapvineError
from trapvine.core.plugins import resolve
from trapvine.models import libraries
from trapvine.models.networks import coarse_network, small_network, smooth_network, wide_resnet


class Request(NamedTuple):
    channels: int
    outputs: int
    width: int
    # What a supplied model's name does not say: a library's settings, or an ONNX graph.
    details: Mapping[str, Any]


def build(architecture: str, wanted: Request) -> nn.Module:
    """A network with fresh weights. Nothing is downloaded."""
    family, fields = parse_architecture(architecture)
    return _BUILDERS[family.name](wanted, *fields)


def call_builder(reference: str, outputs: int | None = None) -> nn.Module:
    """Call the user's `module:function`, with the number of outputs if it takes one."""
    function = resolve(reference)
    try:
        parameters = inspect.signature(function).parameters
    except (TypeError, ValueError):
        parameters = {}  # type: ignore[assignment]
    kinds = {each.kind.name for each in parameters.values()}
    # A module without a constructor of its own has `*args`, and takes none.
    positional = any(kind.startswith("POSITIONAL") for kind in kinds)
    try:
        if outputs and ("num_classes" in parameters or positional):
            named = "num_classes" in parameters
            network = function(num_classes=outputs) if named else function(outputs)
        else:
            network = function()
    except TypeError as error:
        takes = "the number of outputs, or nothing" if outputs else "no arguments"
        raise TrapvineError(
            f"Could not call {reference}: {error}. It must take {takes}."
        ) from error
    if not isinstance(network, nn.Module):
        raise TrapvineError(
            f"{reference} returned a {type(network).__name__}. It must return a torch.nn.Module."
        )
    return network


def _onnx(wanted: Request) -> nn.Module:
    from trapvine.models.onnx_network import OnnxNetwork  # slow to import

    new_outputs = wanted.outputs if wanted.details.get("resized") else None
    return OnnxNetwork(wanted.details["graph"], new_outputs)


_BUILDERS: dict[str, Callable[..., nn.Module]] = {
    "small": lambda wanted: small_network(wanted.channels, wanted.outputs, wanted.width),
    "smooth": lambda wanted: smooth_network(wanted.channels, wanted.outputs, wanted.width),
    "coarse": lambda wanted, factor: coarse_network(
        wanted.channels, wanted.outputs, wanted.width, int(factor)
    ),
    "wrn": lambda wanted, depth, widening: wide_resnet(
        wanted.channels, wanted.outputs, int(depth), int(widening)
    ),
    "torchvision": lambda wanted, name: libraries.build_torchvision(
        name, wanted.outputs, wanted.details
    ),
    "timm": lambda wanted, name: libraries.build_timm(name, wanted.outputs),
    "huggingface": lambda wanted, _: libraries.build_hugging_face(wanted.details, wanted.outputs),
    "onnx": _onnx,
    "own": lambda wanted, reference: call_builder(reference, wanted.outputs),
}
