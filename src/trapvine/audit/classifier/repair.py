"""Make a classifier unlearn the triggers that the scan recovered."""

import copy
import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.func import functional_call

from trapvine.audit.classifier.search import Triggers, log_odds, logit_gain
from trapvine.audit.classifier.speed import quickened
from trapvine.compute.batches import pixel_source
from trapvine.config.classifier import ClassifierRecipe
from trapvine.config.training import Training
from trapvine.models.classifier import Classifier
from trapvine.training.augmentation import augment
from trapvine.training.loop import train

# Each step sees this many clean images, and some of them again with a trigger.
_STEPS, _CLEAN, _TRIGGERED = 300, 16, 10
# Adam's rate, as a share of the typical weight, for a neuron with up to this many inputs.
_RATE, _INPUTS = 0.01, 400
# The weight of unlearning, against that of keeping the clean logits.
_UNLEARNING = 0.5
# The true trigger is stronger than the smallest one that works: by up to this factor, say.
_LARGEST = 3


def repair(
    model: Classifier, triggers: list[Triggers], images: np.ndarray, seed: int = 0
) -> Classifier:
    """A copy of `model` in which the triggers, all of one target, no longer favour that class.

    On `images` (uint8, NCHW) without a trigger, its logits stay as near as they can.
    """
    quick = quickened(model, images)
    # The first weight and bias may whiten the image, and the least change to them would ruin that.
    named = [pair for pair in quick.named_parameters() if pair[1].is_floating_point()]
    weights = dict(named[2:] or named)
    # Layers differ widely in scale, above all where batch norms were folded into them.
    units = {name: each.square().mean().sqrt() * _damping(each) for name, each in weights.items()}
    changes = nn.ParameterList(
        torch.zeros_like(each, dtype=torch.float32) for each in weights.values()
    )
    pixels = pixel_source(images, np.arange(len(images)), model.device)
    variety = ClassifierRecipe(shift=max(1, min(model.shape[1:]) // 16), flip=True)
    is_target = (torch.arange(model.outputs) == triggers[0].targets).to(model.device)
    gain = logit_gain(model, torch.from_numpy(images))
    # The form that stood out most gets a double share.
    shown = [triggers[0], *triggers]

    def changed() -> dict[str, Tensor]:
        pairs = zip(weights, changes, strict=True)
        return {
            name: weights[name] + (units[name] * change).to(weights[name].dtype)
            for name, change in pairs
        }

    def batch_loss(positions: Tensor) -> Tensor:
        clean = augment(pixels(positions % len(images)), variety)
        # Mixtures stand in for the many images that the trusted set lacks.
        clean = clean.lerp(clean.roll(1, 0), torch.rand_like(clean[:, :1, :1, :1]) ** 2 / 2)
        marked = [
            trigger.enlarged(_LARGEST ** float(torch.rand(())))(part)
            for trigger, part in zip(
                shown, clean[:_TRIGGERED].tensor_split(len(shown)), strict=True
            )
        ]
        with torch.no_grad():
            before = gain * quick(clean)
        after = gain * functional_call(quick, changed(), torch.cat([*marked, clean]))
        drift = (after[_TRIGGERED:] - before).var(1, correction=0).mean()
        # A trigger must end up lowering the odds a little, and gains nothing by lowering them more.
        favour = log_odds(after[:_TRIGGERED], is_target) - log_odds(before[:_TRIGGERED], is_target)
        return drift + _UNLEARNING * (favour + 0.5).relu().mean()

    settings = Training(epochs=1, batch_size=_CLEAN, learning_rate=_RATE, schedule="cosine")
    # Only the changes are trained, so the model's batch norms and dropout stay in eval mode.
    train(changes, batch_loss, _STEPS * _CLEAN, settings, seed)
    repaired = copy.deepcopy(model)
    with torch.no_grad():
        for name, value in changed().items():
            repaired.get_parameter(name).copy_(value)
    return repaired


def _damping(weight: Tensor) -> float:
    """Adam moves all of a neuron's weights at once, so a wide one needs shorter steps."""
    return min(1, _INPUTS / max(1, math.prod(weight.shape[1:]))) ** 0.5
