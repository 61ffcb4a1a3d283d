"""Run someone else's large network faster, where that leaves its answers as they are."""

import copy

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity
from torch.utils.flop_counter import FlopCounterMode

from trapvine.compute.precision import has_bfloat16
from trapvine.models.classifier import Classifier

# Below this many operations for an image, converting to bfloat16 costs as much as it saves.
_LARGE = 5e7
_PROBES = 8
# The largest error in the logits, as a share of their spread, and the gradients' least cosine.
# Rounding flips some ReLUs, but a search on a few images has far noisier gradients anyway.
_ERROR, _COSINE = 0.05, 0.8


@torch.no_grad()
def operations(model: Classifier) -> int:
    """Floating-point operations to classify one image."""
    with FlopCounterMode(display=False) as counter:
        model(torch.zeros(1, *model.shape, device=model.device))
    return max(counter.get_total_flops(), 1)


def quickened(model: Classifier, images: np.ndarray) -> Classifier:
    """`model`, or a copy in channels-last layout or bfloat16 that agrees on `images` (uint8)."""
    if operations(model) < _LARGE:
        return model
    probes = torch.tensor(images[:_PROBES]).to(model.device) / 255
    logits, slopes = _answers(model, probes)
    for change in [_channels_last, _in_bfloat16][: 1 + has_bfloat16(model.device)]:
        try:
            candidate = change(copy.deepcopy(model))
            near_logits, near_slopes = _answers(candidate, probes)
        except Exception:  # of any class: a network may call `view`, or insist on its own types
            continue
        close = (near_logits - logits).std() <= _ERROR * logits.std(1).mean()
        if close and cosine_similarity(near_slopes, slopes).mean() >= _COSINE:
            model = candidate
    return model


def _answers(model: Classifier, images: Tensor) -> tuple[Tensor, Tensor]:
    logits = model(images.requires_grad_())
    (slopes,) = torch.autograd.grad(logits.var(1).sum(), images)
    return logits.detach(), slopes.flatten(1)


def _channels_last(model: Classifier) -> Classifier:
    return model.to(memory_format=torch.channels_last)


def _in_bfloat16(model: Classifier) -> Classifier:
    exact = model.forward

    def forward(images: Tensor) -> Tensor:
        with torch.autocast(images.device.type, torch.bfloat16):
            return exact(images).float()

    # A wrapper would rename the parameters, which the repair looks up.
    model.forward = forward  # type: ignore[method-assign]
    return model
