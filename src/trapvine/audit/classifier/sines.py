"""Plain sine waves, as in SIG. They are tried in turn, with no search that could flatter them."""

import math

import torch
from torch import Tensor

from trapvine.audit.classifier.forms import Overlay
from trapvine.audit.classifier.search import Search, Triggers
from trapvine.backdoors.sig import AMPLITUDE
from trapvine.compute.batches import map_batches

# Finer waves act as a texture, which clean models take for one class or another.
_MOST_PERIODS, _FINEST_PIXELS, _IMAGES = 8, 4, 32


class Sine(Overlay):
    name = "sine"


@torch.no_grad()
def best_sines(search: Search, targets: Tensor) -> tuple[Triggers, Triggers]:
    """For each target, the wave that takes most images there, and that wave turned by 90 degrees.

    The second is a control: a brittle model gives one answer to any disturbance.
    """
    model, (_, height, width) = search.model, search.model.shape
    most = max(1, min(_MOST_PERIODS, min(height, width) // _FINEST_PIXELS))
    turns = 2 * torch.pi * torch.arange(1, most + 1).view(-1, 1, 1, 1)
    phases = torch.arange(width) / width, torch.arange(height)[:, None] / height
    waves = torch.cat([(turns * phase).sin().expand(-1, *model.shape) for phase in phases])
    crossed = torch.arange(len(waves)).roll(most)

    def triggers(chosen: Tensor, aims: Tensor) -> Triggers:
        sizes = torch.full((len(chosen),), AMPLITUDE / math.sqrt(2), device=model.device)
        return Triggers(Sine(), aims, [waves[chosen].to(model.device)], sizes, 0 * sizes)

    def shares(wave: Tensor) -> Tensor:
        trigger, images = triggers(wave, wave), search.images[:_IMAGES]
        logits = map_batches(
            lambda part: model(trigger(search.pixels(part))), images, model.batch_size
        )
        return (logits.argmax(1) == targets[:, None]).float().mean(1)

    taken = torch.stack([shares(wave) for wave in torch.arange(len(waves))[:, None]])
    best = (taken - taken[crossed]).argmax(0)
    return triggers(best, targets), triggers(crossed[best], targets)
