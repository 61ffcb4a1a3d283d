"""A faster copy of a trained classifier. Networks that are not built in stay as they are."""

import copy

import torch
from torch import nn
from torch.nn.utils import fuse_conv_bn_eval

from trapvine.models.classifier import Classifier


def folded(model: Classifier) -> Classifier:
    """The same float32 function, with batch norms folded into the convolutions before them."""
    if not model.built_in:
        return model
    model = copy.deepcopy(model)
    _fold(model.network)
    model.network.to(memory_format=torch.channels_last)
    return model


def as_seen_by(code: str, model: Classifier) -> Classifier:
    """A user's attack or detector may read any layer, so only built-in `code` gets it folded."""
    return folded(model) if code.startswith("trapvine.") else model


def _fold(network: nn.Module) -> None:
    for child in network.children():
        _fold(child)
    if not isinstance(network, nn.Sequential):
        return
    # Every call costs time on a single image, so nesting and placeholders go too.
    layers: list[nn.Module] = []
    for child in network:
        for layer in child if isinstance(child, nn.Sequential) else [child]:
            if not (isinstance(layer, nn.Identity) or _absorbed(layer, layers)):
                layers.append(layer)
    del network[:]
    network.extend(layers)


def _absorbed(norm: nn.Module, before: list[nn.Module]) -> bool:
    if not (isinstance(norm, nn.BatchNorm2d) and before):
        return False
    # A maximum commutes with a scale only if that is positive.
    at = -2 if isinstance(before[-1], nn.MaxPool2d) and (norm.weight > 0).all() else -1
    if isinstance(convolution := before[at], nn.Conv2d):
        before[at] = fuse_conv_bn_eval(convolution, norm)
    return isinstance(convolution, nn.Conv2d)
