"""Prediction Shift Backdoor Detection (Li et al. 2025): dropout hardly shakes a trigger."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from trapvine.compute.batches import map_batches

RATES = tuple(tenths / 10 for tenths in range(1, 10))
PASSES, SHIFT_WANTED = 3, 0.8
# Enough to know the suspect set's shift ratio to about a point.
_IMAGES_FOR_RATIO = 2000
_LOWER_RATES = (0.1, 0.3)


def psbd_scores(
    model: nn.Module, suspect: np.ndarray, clean: np.ndarray, seed: int
) -> Iterator[np.ndarray]:
    """Rankings in which higher is more suspect. The first is the paper's.

    The paper ranks by the confidence lost under dropout, on a model that is sure of every training
    image. A short run is not, so the confidence that is left is offered too, and lower rates.
    """
    torch.manual_seed(seed)
    sample = suspect[np.random.default_rng(seed).permutation(len(suspect))[:_IMAGES_FOR_RATIO]]
    on_clean, on_suspect = (_shift_ratios(model, images) for images in (clean, sample))
    # The widest gap, among the rates that shift enough clean predictions if there are any.
    _, _, chosen = max(zip(on_clean >= SHIFT_WANTED, on_clean - on_suspect, RATES, strict=True))
    confidence, labels = _probabilities(model, suspect, 0).max(1)
    for rate in dict.fromkeys((chosen, *_LOWER_RATES)):
        left = _passes(model, suspect, rate).mean(0)[torch.arange(len(labels)), labels]
        yield (left - confidence).numpy()
        yield left.numpy()


def _shift_ratios(model: nn.Module, images: np.ndarray) -> np.ndarray:
    """For each rate, the share of predictions that dropout changes."""
    labels = _probabilities(model, images, 0).argmax(1)
    return np.array([_passes(model, images, at).argmax(2) != labels for at in RATES]).mean((1, 2))


def _passes(model: nn.Module, images: np.ndarray, rate: float) -> Tensor:
    return torch.stack([_probabilities(model, images, rate) for _ in range(PASSES)])


def _probabilities(model: nn.Module, images: np.ndarray, rate: float) -> Tensor:
    """With dropout just before each block's activation, where the paper has it in a ResNet."""
    device = next(model.parameters()).device
    hooks = [
        part.register_forward_hook(lambda _, __, output: nn.functional.dropout(output, rate))
        for part in model.modules()
        if isinstance(part, nn.BatchNorm2d)
    ]
    logits = map_batches(lambda part: model(torch.tensor(part).to(device) / 255), images)
    for hook in hooks:
        hook.remove()
    # In single precision, confident predictions would all tie at 1.
    return logits.double().softmax(1)
