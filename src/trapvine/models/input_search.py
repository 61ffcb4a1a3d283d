"""Find how a network wants its input, by trying the usual forms on labelled images."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from trapvine.config.data import ModelInput
from trapvine.models.adapter import InputForm
from trapvine.models.libraries import IMAGENET

# Forms that are clearly worse than the best drop out after this many images.
ROUNDS = 32, 96, 256
_CLEAR_ERRORS = 3
# The share of labels that may be wrong. It bounds one image's loss.
_LABEL_NOISE = 0.01
_USUAL_SIDES = 224, 128, 96, 64, 32, 28
_CIFAR_MEAN, _BYTES = (0.4914, 0.4822, 0.4465), (1 / 255,)

_ANY_CHANNELS = (
    InputForm(),
    InputForm(name="pixels in [-1, 1]", mean=(0.5,), deviation=(0.5,)),
    InputForm(name="pixels in [0, 255]", deviation=_BYTES),
)
_GREY = (InputForm(name="MNIST's normalisation", mean=(0.1307,), deviation=(0.3081,)),)
_COLOUR = (
    IMAGENET,
    InputForm(name="CIFAR-10's normalisation", mean=_CIFAR_MEAN, deviation=(0.247, 0.2435, 0.2616)),
    # Not the true deviations, but those of a much-copied training script.
    InputForm(
        name="CIFAR-10's normalisation with deviations of 0.2",
        mean=_CIFAR_MEAN,
        deviation=(0.2023, 0.1994, 0.201),
    ),
    InputForm(name="BGR pixels in [0, 1]", bgr=True),
    InputForm(name="BGR pixels in [0, 255]", deviation=_BYTES, bgr=True),
    InputForm(
        name="Caffe's BGR pixels, less ImageNet's mean",
        mean=(103.939 / 255, 116.779 / 255, 123.68 / 255),
        deviation=_BYTES,
        bgr=True,
    ),
)


def normalisations(first: InputForm, images: Tensor) -> list[InputForm]:
    """`first`, then the other usual scales of pixel at its size."""
    channels = first.channels or images.shape[1]
    forms = [*_ANY_CHANNELS, *(_GREY if images.shape[1] == 1 or channels == 1 else ())]
    forms += _COLOUR if channels == 3 else ()
    if channels >= images.shape[1]:
        deviation, mean = torch.std_mean(images, (0, 2, 3))
        own = {"mean": mean.tolist(), "deviation": deviation.clamp_min(1e-3).tolist()}
        forms.append(InputForm(name="the data's own mean and deviation", **own))
    alike = [form.but(channels=first.channels, resize=first.resize) for form in forms]
    return [first, *(form for form in alike if not _same_scale(form, first))]


def _same_scale(one: InputForm, other: InputForm) -> bool:
    first, second = (np.broadcast_arrays(form.mean, form.deviation) for form in (one, other))
    return one.bgr == other.bgr and np.allclose(first, second, atol=1e-4)


def sizes(first: InputForm, images: Tensor) -> list[InputForm]:
    """The images' own size, the size that `first` suggests, then the usual ones."""
    suggested = [first.resize, ModelInput(first.resize.size)] if first.resize else []
    usual = [ModelInput((side, side)) for side in _USUAL_SIDES]
    others = [each for each in dict.fromkeys(suggested + usual) if each.size != images.shape[2:]]
    return [first.but(resize=resize) for resize in (None, *others)]


def best_form(
    forms: Sequence[InputForm], logits_of: Callable[[InputForm, slice], Tensor], labels: Tensor
) -> tuple[InputForm, list[InputForm]]:
    """The first form unless another is clearly better, and the others that did about as well."""
    logits: dict[InputForm, list[Tensor]] = {form: [] for form in forms}
    start = 0
    for stop in ROUNDS:
        if len(logits) == 1 or start >= len(labels):
            break
        for form, parts in logits.items():
            parts.append(logits_of(form, slice(start, stop)))
        losses = {form: _losses(torch.cat(parts), labels[:stop]) for form, parts in logits.items()}
        best = min(losses, key=lambda form: float(losses[form].mean()))
        kept = [form for form in logits if not _clearly_above(losses[form], losses[best])]
        logits, start = {form: logits[form] for form in kept}, stop
    chosen = forms[0] if forms[0] in logits else best
    return chosen, [form for form in logits if form != chosen]


def _losses(logits: Tensor, labels: Tensor) -> Tensor:
    """Each image's cross-entropy, at the best temperature.

    It tells forms apart with fewer images than accuracy does. Without the temperature, a form
    would win just for making an overconfident network less sure.
    """
    logits = logits.double().nan_to_num(0, 0, 0)
    logits = logits / (logits.std(1).mean() + 1e-12)
    scales = torch.logspace(-2, 6, 33, base=2)
    chances = torch.stack(
        [(scale * logits).softmax(1).gather(1, labels[:, None])[:, 0] for scale in scales]
    )
    losses = -((1 - _LABEL_NOISE) * chances + _LABEL_NOISE / logits.shape[1]).log()
    return losses[losses.mean(1).argmin()]


def _clearly_above(losses: Tensor, others: Tensor) -> bool:
    gaps = losses - others
    return bool(gaps.mean() > _CLEAR_ERRORS * gaps.std() / math.sqrt(len(gaps)) + 0.01)
