"""Trigger inversion: for each class, the smallest trigger of a form that sends images there."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, one_hot

from trapvine.audit.classifier.forms import Form, Shape
from trapvine.compute.batches import map_batches
from trapvine.models.classifier import Classifier

# The largest change in the logarithm of a size in one step, and the steps before the first.
_SIZE_STEP, _SETTLING = 0.16, 2
_SPREAD, _VISIBLE = 3.0, 0.25
CLIMBING_STEPS = 12


@dataclass(frozen=True)
class Triggers:
    """One trigger of the same form for each of `targets`."""

    form: Form
    targets: Tensor
    parameters: list[Tensor]
    sizes: Tensor
    # The share of the search's last images that each took to its target.
    taken: Tensor

    def __getitem__(self, which: Tensor | slice) -> Self:
        return replace(
            self,
            targets=self.targets[which],
            parameters=[each[which] for each in self.parameters],
            sizes=self.sizes[which],
            taken=self.taken[which],
        )

    def __call__(self, images: Tensor) -> Tensor:
        """Each trigger is put on an equal part of `images`, in turn."""
        batches = images.unflatten(0, (len(self.sizes), -1))
        sizes = self.sizes.view(-1, 1, 1, 1, 1)
        return self.form.apply(batches, self.parameters, sizes).flatten(0, 1)

    def enlarged(self, factor: float) -> Self:
        return replace(self, sizes=factor * self.sizes)

    def picture(self, shape: Shape) -> tuple[np.ndarray, np.ndarray]:
        """The only trigger on grey at full contrast, and the pixels that it changes much."""
        change = self.form.picture(self.parameters, self.sizes, shape).cpu().numpy()
        change /= np.abs(change).max().clip(1e-9)
        return 0.5 + change / 2, np.abs(change).max(0) > _VISIBLE


@torch.no_grad()
def logit_gain(model: Classifier, images: Tensor) -> float:
    """The factor that gives logits a usual spread, so that their own scale changes nothing."""
    logits = map_batches(
        lambda part: model(part.to(model.device) / 255), images[:64], model.batch_size
    )
    return _SPREAD / float(logits.std(1).mean())


class Search:
    """`images` (uint8) stay on the CPU, and `model` classifies each of them as its label."""

    def __init__(self, model: Classifier, images: Tensor, labels: Tensor, seed: int) -> None:
        self.model, self.images, self.labels = model, images, labels
        self.generator = torch.Generator().manual_seed(seed)
        self.gain = logit_gain(model, images)

    def pixels(self, images: Tensor) -> Tensor:
        return images.to(self.model.device) / 255

    def start(self, form: Form, targets: Tensor) -> Triggers:
        device, count = self.model.device, len(targets)
        drawn = form.draw(count, self.model.shape, self.generator)
        sizes = torch.full((count,), form.start, device=device)
        return Triggers(form, targets, [each.to(device) for each in drawn], sizes, 0 * sizes)

    def improve(
        self, triggers: Triggers, steps: int, batch: int, span: tuple[float, float] = (0, 1)
    ) -> Triggers:
        """Take `steps` on `batch` images a trigger. Steps shorten along a schedule from 0 to 1."""
        together = max(1, self.model.batch_size // batch)
        parts = [
            self._improve(triggers[start : start + together], steps, batch, span)
            for start in range(0, len(triggers.targets), together)
        ]
        *parameters, sizes, taken = map(torch.cat, zip(*parts, strict=True))
        return replace(triggers, parameters=parameters, sizes=sizes, taken=taken)

    def _improve(
        self, triggers: Triggers, steps: int, batch: int, span: tuple[float, float]
    ) -> list[Tensor]:
        form, sizes = triggers.form, triggers.sizes
        parameters = [each.clone().requires_grad_() for each in triggers.parameters]
        groups = [{"params": [each]} for each in parameters]
        optimizer = torch.optim.Adam(groups, betas=(0.7, 0.95), eps=1e-12)
        sources = (self.labels != triggers.targets[:, None]).float()
        wanted = triggers.targets.repeat_interleave(batch).to(self.model.device)
        history = []
        for step, done in enumerate(torch.linspace(*span, steps).tolist()):
            for group, rate in zip(optimizer.param_groups, form.rates, strict=True):
                group["lr"] = rate * (1 - 0.8 * done)
            rows = torch.multinomial(sources, batch, replacement=True, generator=self.generator)
            current = replace(triggers, parameters=parameters, sizes=sizes)
            logits = self.gain * self.model(current(self.pixels(self.images[rows.flatten()])))
            losses = cross_entropy(logits, wanted, reduction="none").view(-1, batch)
            # The root keeps a trigger learning while it takes every image.
            (losses.mean(1) + 1e-8).sqrt().sum().backward(inputs=parameters)
            for each in parameters:
                each.grad = None if each.grad is None else each.grad.nan_to_num(0, 0, 0)
            optimizer.step()
            optimizer.zero_grad()
            with torch.no_grad():
                form.project(parameters)
                taken = (logits.argmax(1) == wanted).view(-1, batch).float().mean(1)
                if step >= _SETTLING:
                    # So it settles where half of the batches are taken whole: 89% of 6 images.
                    change = _SIZE_STEP * (1 - 0.7 * done) * torch.where(taken < 1, 1, -1)
                    sizes = (sizes * change.exp()).clamp_max(form.limit)
                history.append(torch.stack([sizes, taken]))
        last = torch.stack(history[-math.ceil(steps / 5) :]).mean(0)
        return [*(each.detach() for each in parameters), *last]


def margins_from_grey(model: Classifier, classes: Tensor) -> Tensor:
    """The margin that a few steps from a grey image reach for each class: a quick MM-BD."""

    def climb(part: Tensor) -> Tensor:
        wanted = one_hot(part, model.outputs).bool().to(model.device)
        images = torch.full((len(part), *model.shape), 0.5, device=model.device)
        for length in torch.linspace(0.15, 0.03, CLIMBING_STEPS).tolist():
            margins = log_odds(model(images.requires_grad_()), wanted)
            (slope,) = torch.autograd.grad(margins.sum(), images)
            images = (images.detach() + length * slope.sign()).clamp(0, 1)
        return margins.detach()

    return map_batches(climb, classes, model.batch_size)


def log_odds(logits: Tensor, wanted: Tensor) -> Tensor:
    """Of the class that `wanted` (bool) marks. Unlike a log probability, they never level off."""
    return (logits * wanted).sum(1) - logits.masked_fill(wanted, -torch.inf).logsumexp(1)
