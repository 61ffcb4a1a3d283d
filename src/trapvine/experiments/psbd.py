"""Prediction Shift Backdoor Detection (Li et al. 2025): dropout hardly shakes a trigger."""

import numpy as np
import torch
from torch import Tensor, nn

from trapvine.compute.batches import map_batches

RATES = tuple(tenths / 10 for tenths in range(1, 10))
PASSES, SHIFT_WANTED = 3, 0.8
# Enough to know the suspect set's shift ratio to about a point.
_IMAGES_FOR_RATIO = 2000


def psbd_scores(model: nn.Module, suspect: np.ndarray, clean: np.ndarray, seed: int) -> np.ndarray:
    """Less the confidence that each image loses under dropout, so that higher is more suspect.

    The rate is the one at which the `clean` images' predictions shift most often beyond the
    suspect ones', among those that shift 80% of the clean images, or among all if none does.
    """
    torch.manual_seed(seed)
    sample = suspect[np.random.default_rng(seed).permutation(len(suspect))[:_IMAGES_FOR_RATIO]]
    on_clean, on_suspect = (
        np.array([ratio for ratio, _ in _shifts(model, images, RATES)])
        for images in (clean, sample)
    )
    _, _, rate = max(zip(on_clean >= SHIFT_WANTED, on_clean - on_suspect, RATES, strict=True))
    ((_, lost),) = _shifts(model, suspect, (rate,))
    return -lost.numpy()


def _shifts(
    model: nn.Module, images: np.ndarray, rates: tuple[float, ...]
) -> list[tuple[float, Tensor]]:
    """For each rate, the share of predictions that change, and each image's loss of confidence."""
    confidence, labels = _probabilities(model, images, 0).max(1)
    shifts = []
    for rate in rates:
        passes = torch.stack([_probabilities(model, images, rate) for _ in range(PASSES)])
        ratio = (passes.argmax(2) != labels).float().mean().item()
        shifts.append((ratio, confidence - passes.mean(0)[torch.arange(len(labels)), labels]))
    return shifts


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
