"""How long a first study will take, from a few passes through its networks on this CPU."""

import math
import time
from collections.abc import Mapping
from typing import NamedTuple

import torch

from trapvine.compute.device import reuse_freed_memory
from trapvine.compute.precision import has_bfloat16
from trapvine.config.classifier import ClassifierRecipe
from trapvine.config.entries import GRADIENT
from trapvine.config.study import Study
from trapvine.data.images import Shape
from trapvine.models.loading import Sample, starting_model
from trapvine.training.length import epochs_for

# Forward passes that `margin` usually takes for an image, which a plain model soon loses.
_PASSES_ON_PLAIN, _PASSES_ON_ROBUST = 12, 300
_QUERY_PASSES, _HARMLESS_CHANGES = 1000, 10
# Augmentation and the optimiser add to the passes of a training step.
_STEP_OVERHEAD = 1.5
_JOB_SECONDS, _LIBRARY_JOB_SECONDS, _AUDIT_SECONDS_AN_IMAGE = 2, 7, 0.01


class Forecast(NamedTuple):
    cpu_seconds: float
    # Training is one job after another, so a second core does not halve the time.
    seconds_on_two_cores: float


def forecast(
    study: Study, dataset: str, shape: Shape, classes: list[str], splits: Mapping[str, int]
) -> Forecast:
    """This opens the recipes' weights, and so raises an error if they cannot be had."""
    train, test = splits["train"], splits.get("test", 0)
    chain, others = _AUDIT_SECONDS_AN_IMAGE * min(sum(splits.values()), 10_000), 0.0
    budgets, checks = len(study.budgets(dataset)), study.tmm.checks
    for name in study.trained:
        recipe = study.recipe(name, dataset)
        exact, rounded = _pass_seconds(recipe, shape, classes)
        # A frozen model is run once for itself, and once as a teacher.
        step = _STEP_OVERHEAD * (GRADIENT + 2 * recipe.adversarial)
        chain += train * rounded * (2 if recipe.frozen else step * epochs_for(recipe, train))
        images = min(study.tmm.model_images.get(name, study.tmm.images), test)
        swept = min(images, checks.images)
        attacked = budgets * images + (len(checks.scales) + 3) * swept
        if recipe.adversarial:
            others += attacked * _PASSES_ON_ROBUST * rounded + swept * _QUERY_PASSES * exact
        else:
            others += attacked * _PASSES_ON_PLAIN * exact
        others += exact * (2 * test + _HARMLESS_CHANGES * images)
        others += (2 * budgets + 7) * (_LIBRARY_JOB_SECONDS if recipe.weights else _JOB_SECONDS)
    return Forecast(chain + others, chain + others / 2)


def _pass_seconds(
    recipe: ClassifierRecipe, shape: Shape, classes: list[str]
) -> tuple[float, float]:
    """One thread's time for one image's forward pass: in float32, and in training's precision."""
    reuse_freed_memory()
    blank = torch.zeros(8 if recipe.weights else 32, *shape)
    model = starting_model(
        recipe, Sample(blank.byte(), blank[:, 0, 0, 0].long(), classes), 0
    ).eval()

    @torch.no_grad()
    def timed(low_precision: bool) -> float:
        quickest = math.inf
        for _ in range(3):
            started = time.thread_time()
            with torch.autocast("cpu", torch.bfloat16, low_precision):
                model(blank)
            quickest = min(quickest, time.thread_time() - started)
        return quickest / len(blank)

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        return timed(False), timed(has_bfloat16(model.device))
    finally:
        torch.set_num_threads(threads)
