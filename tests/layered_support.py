"""Fit a detector that reads layers, and read those layers in another way."""

import numpy as np
import torch
from torch import nn

from trapvine.config.entries import DetectorEntry
from trapvine.config.registry import DETECTORS
from trapvine.detectors.calibration import calibrate
from trapvine.detectors.detector import make_detector


def fitted(name, model, data, **options):
    entry = DETECTORS[name]
    options = entry.options | {"attack": "fgsm", "examples": 100} | options
    detector = make_detector(name, DetectorEntry(code=entry.code, options=options), model)
    detector.eps = 0.2
    calibrate(detector, data, 0.05, 0)
    return detector


def hooked(model, images):
    """Five of the small network's layers, averaged over space."""
    seen = []
    parts = [part for part in model.modules() if isinstance(part, nn.Conv2d | nn.Linear)][1:]
    del parts[3]  # it has six
    hooks = [part.register_forward_pre_hook(lambda _, given: seen.append(*given)) for part in parts]
    model(torch.as_tensor(images))
    for hook in hooks:
        hook.remove()
    return [(rows.mean((2, 3)) if rows.ndim == 4 else rows).double() for rows in seen]


def joined(detector, scores):
    return np.stack(scores, 1) @ detector.state["weights"].numpy() + detector.state["bias"].item()
