"""Estimate a job's memory and run time from its size. A retry gets twice as much."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from trapvine.config.architectures import multiply_adds
from trapvine.config.cells import CHUNK
from trapvine.config.classifier import ClassifierRecipe
from trapvine.config.entries import AttackEntry, DetectorEntry
from trapvine.config.tmm import Checks
from trapvine.config.vcae import AutoencoderRecipe, Vcae
from trapvine.training.length import epochs_for

# Deliberately slow devices: multiply-adds a second, and the least time that a step takes.
_GPU_SPEED, _CPU_SPEED, _STEP_SECONDS = 3e12, 1e10, 0.01
_START_UP_MINUTES = 10
# An adaptive attack drops each image that it has beaten or given up on.
_USUAL_SHARE_OF_A_SEARCH = 0.1
# An image's features, or a teacher's map of it.
_OUTPUTS_MB = 0.013
TORCH_MB, NUMPY_MB = 3000, 500


@dataclass(frozen=True)
class DatasetSize:
    """A data set's size. The default stands in until it has been prepared."""

    images: int = 60_000
    values: int = 3 * 32 * 32
    pixels: int = 32 * 32

    @classmethod
    def of(cls, folder: Path) -> "DatasetSize":
        try:
            about = json.loads((folder / "dataset.json").read_bytes())
        except (OSError, ValueError):  # if it is damaged, the job says so
            return cls()
        return cls(about["images"], math.prod(about["shape"]), math.prod(about["shape"][1:]))

    def megabytes(self, images: int | None = None) -> float:
        return (self.images if images is None else images) * self.values / 1e6


@dataclass(frozen=True)
class Estimate:
    """What a job asks of a cluster."""

    memory_mb: float = TORCH_MB
    multiply_adds: float = 0
    steps: float = 0
    uses_gpu: bool = False
    # A time limit allows for all of that work, and the display of the time left for this share.
    usual_share: float = 1

    def megabytes(self, attempt: int, limit: int | None) -> int:
        return _grown(self.memory_mb, attempt, limit)

    def seconds(self, has_gpus: bool) -> float:
        speed = _GPU_SPEED if has_gpus and self.uses_gpu else _CPU_SPEED
        return self.multiply_adds / speed + self.steps * _STEP_SECONDS

    def minutes(self, attempt: int, has_gpus: bool, limit: int | None) -> int:
        return _grown(_START_UP_MINUTES + self.seconds(has_gpus) / 60, attempt, limit)


def _grown(estimate: float, attempt: int, limit: int | None) -> int:
    return int(min(math.ceil(estimate) * 2 ** (attempt - 1), limit or math.inf))


def for_images(size: DatasetSize, work_per_value: float = 100, copies: float = 1) -> Estimate:
    """A CPU job that goes through a data set, and holds `copies` of its bytes."""
    return Estimate(
        TORCH_MB + copies * size.megabytes(), work_per_value * size.images * size.values
    )


def for_data_audit(size: DatasetSize) -> Estimate:
    """It holds the features of at most 62,000 images at a time, whatever their size."""
    held = min(size.images, 62_000) / 62_000
    return Estimate(
        TORCH_MB + 500 + 3000 * held, size.images * (3e7 + 1e3 * size.values), uses_gpu=True
    )


def for_classifier_audit(size: DatasetSize) -> Estimate:
    """The network is not known before it is loaded, so this is for a ResNet-50 at 224 pixels."""
    return Estimate(TORCH_MB + 3000 + size.megabytes(2000), 40_000 * 4e9, uses_gpu=True)


def for_autoencoder(size: DatasetSize, recipe: AutoencoderRecipe) -> Estimate:
    convolutional = recipe.architecture == "conv"
    per_image = 2 * size.values * recipe.hidden * (recipe.hidden if convolutional else 1)
    seen = size.images * recipe.epochs
    memory = TORCH_MB + size.megabytes()
    return Estimate(memory, 3 * per_image * seen, seen / recipe.batch_size, convolutional)


def for_vine(settings: Vcae) -> Estimate:
    pairs = math.comb(settings.autoencoder.latent, 2)
    return Estimate(
        2 * NUMPY_MB,
        pairs * settings.latents_per_class * (1e7 if settings.families == "tll" else 1e9),
    )


def for_grid(settings: Vcae) -> Estimate:
    points = (settings.grid_points or 0) ** settings.autoencoder.latent
    return Estimate(
        NUMPY_MB + settings.grid_memory_mb, points * (1e3 if settings.families == "tll" else 3e4)
    )


def for_training(size: DatasetSize, recipe: ClassifierRecipe) -> Estimate:
    if recipe.frozen:
        return for_one_pass(size, recipe)
    seen = size.images * epochs_for(recipe, size.images)
    memory = TORCH_MB + size.megabytes() + bool(recipe.teacher) * size.images * _OUTPUTS_MB
    passes = 3 + (2 * recipe.robust.steps if recipe.robust and recipe.adversarial else 0)
    return Estimate(
        memory, passes * _pass_cost(size, recipe) * seen, seen / recipe.batch_size, seen > 0
    )


def for_one_pass(size: DatasetSize, recipe: ClassifierRecipe) -> Estimate:
    """It holds a few copies of what the network gives for each image."""
    memory = TORCH_MB + 4 * size.images * _OUTPUTS_MB
    return Estimate(memory, size.images * _pass_cost(size, recipe), uses_gpu=True)


def for_attack(
    size: DatasetSize, recipe: ClassifierRecipe, entry: AttackEntry, images: int
) -> Estimate:
    passes = images * entry.passes
    memory = TORCH_MB + 16 * size.megabytes(min(images, CHUNK))
    share = _USUAL_SHARE_OF_A_SEARCH if entry.adaptive else 1
    return Estimate(memory, passes * _pass_cost(size, recipe), passes / CHUNK, True, share)


def for_sweep(
    size: DatasetSize, recipe: ClassifierRecipe, suite: Mapping[str, AttackEntry], settings: Checks
) -> Estimate:
    # Beside the curve's other budgets: the first, 1, and twice the steps.
    images = settings.images * (len(settings.scales) + 4)
    parts = [for_attack(size, recipe, entry, images) for entry in suite.values()]
    work, steps = sum(part.multiply_adds for part in parts), sum(part.steps for part in parts)
    memory = TORCH_MB + 16 * size.megabytes(settings.images)
    return Estimate(memory, work, steps, True, _USUAL_SHARE_OF_A_SEARCH)


def for_scoring(size: DatasetSize, recipe: ClassifierRecipe, held: int = 0) -> Estimate:
    memory = TORCH_MB + 8 * size.megabytes(min(held, 256))
    return Estimate(memory, 10 * size.images * _pass_cost(size, recipe), uses_gpu=True)


def for_calibration(size: DatasetSize, recipe: ClassifierRecipe, entry: DetectorEntry) -> Estimate:
    """Fitting, and then scoring."""
    scoring = for_scoring(size, recipe)
    work = scoring.multiply_adds + entry.passes * _pass_cost(size, recipe)
    return replace(scoring, multiply_adds=work, steps=entry.passes / CHUNK)


def _pass_cost(size: DatasetSize, recipe: ClassifierRecipe) -> float:
    """Multiply-adds in one forward pass."""
    return multiply_adds(recipe.architecture, recipe.width, size.pixels)
