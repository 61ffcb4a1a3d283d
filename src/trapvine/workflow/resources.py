"""Estimate a job's memory and run time from its size. A retry gets twice as much."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from trapvine.config.classifier import ClassifierRecipe
from trapvine.config.registry import ATTACKS, AttackEntry, DetectorEntry
from trapvine.config.tmm import Checks
from trapvine.config.vcae import AutoencoderRecipe, Vcae
from trapvine.training.length import epochs_for

# Deliberately slow devices: multiply-adds a second, and the least time that a step takes.
_GPU_SPEED, _CPU_SPEED, _STEP_SECONDS = 3e12, 1e10, 0.01
_START_UP_MINUTES = 10
TORCH_MB, NUMPY_MB = 3000, 500


@dataclass(frozen=True)
class Size:
    """A data set's size. The default stands in until it has been prepared."""

    images: int = 60_000
    values: int = 3 * 32 * 32
    pixels: int = 32 * 32

    @classmethod
    def of(cls, folder: Path) -> "Size":
        try:
            about = json.loads((folder / "dataset.json").read_bytes())
        except (OSError, ValueError):  # if it is damaged, the job says so
            return cls()
        return cls(about["images"], math.prod(about["shape"]), math.prod(about["shape"][1:]))

    def megabytes(self, images: int | None = None) -> float:
        return (self.images if images is None else images) * self.values / 1e6


@dataclass(frozen=True)
class Need:
    memory_mb: float = TORCH_MB
    multiply_adds: float = 0
    steps: float = 0
    gains_from_gpu: bool = False

    def megabytes(self, attempt: int, limit: int | None) -> int:
        return _grown(self.memory_mb, attempt, limit)

    def minutes(self, attempt: int, has_gpus: bool, limit: int | None) -> int:
        speed = _GPU_SPEED if has_gpus and self.gains_from_gpu else _CPU_SPEED
        seconds = self.multiply_adds / speed + self.steps * _STEP_SECONDS
        return _grown(_START_UP_MINUTES + seconds / 60, attempt, limit)


def _grown(estimate: float, attempt: int, limit: int | None) -> int:
    return int(min(math.ceil(estimate) * 2 ** (attempt - 1), limit or math.inf))


def for_images(size: Size, work_per_value: float = 100, copies: float = 1) -> Need:
    """A CPU job that goes through a data set, and holds `copies` of its bytes."""
    return Need(TORCH_MB + copies * size.megabytes(), work_per_value * size.images * size.values)


def for_autoencoder(size: Size, recipe: AutoencoderRecipe) -> Need:
    convolutional = recipe.architecture == "conv"
    per_image = 2 * size.values * recipe.hidden * (recipe.hidden if convolutional else 1)
    seen = size.images * recipe.epochs
    memory = TORCH_MB + size.megabytes()
    return Need(memory, 3 * per_image * seen, seen / recipe.batch_size, convolutional)


def for_vine(settings: Vcae) -> Need:
    pairs = math.comb(settings.autoencoder.latent, 2)
    return Need(
        2 * NUMPY_MB,
        pairs * settings.latents_per_class * (1e7 if settings.families == "tll" else 1e9),
    )


def for_grid(settings: Vcae) -> Need:
    points = (settings.grid_points or 0) ** settings.autoencoder.latent
    return Need(
        NUMPY_MB + settings.grid_memory_mb, points * (1e3 if settings.families == "tll" else 3e4)
    )


def for_training(size: Size, recipe: ClassifierRecipe) -> Need:
    seen = size.images * epochs_for(recipe, size.images)
    memory = TORCH_MB + size.megabytes()
    passes = 3 + (2 * recipe.robust.steps if recipe.robust and recipe.adversarial else 0)
    return Need(
        memory, passes * _pass_cost(size, recipe) * seen, seen / recipe.batch_size, seen > 0
    )


def for_attack(size: Size, recipe: ClassifierRecipe, entry: AttackEntry, images: int) -> Need:
    # An attack's work is about the product of its whole-number options: steps, classes, restarts.
    passes = 3 * math.prod(
        value for value in entry.options.values() if type(value) is int and value
    )
    memory = TORCH_MB + 16 * size.megabytes(images)
    return Need(memory, passes * images * _pass_cost(size, recipe), passes * images / 64, True)


def for_sweep(
    size: Size, recipe: ClassifierRecipe, suite: Mapping[str, AttackEntry], settings: Checks
) -> Need:
    # Beside the curve's other budgets: the first, 1, and twice the steps.
    images = settings.images * (len(settings.scales) + 4)
    needs = [for_attack(size, recipe, entry, images) for entry in suite.values()]
    work, steps = sum(need.multiply_adds for need in needs), sum(need.steps for need in needs)
    return Need(TORCH_MB + 16 * size.megabytes(settings.images), work, steps, True)


def for_scoring(size: Size, recipe: ClassifierRecipe, held: int = 0) -> Need:
    memory = TORCH_MB + 8 * size.megabytes(held)
    return Need(memory, 10 * size.images * _pass_cost(size, recipe), gains_from_gpu=True)


def for_calibration(size: Size, recipe: ClassifierRecipe, entry: DetectorEntry) -> Need:
    """Scoring, after attacking the examples that a baseline is fitted on."""
    need, attack = for_scoring(size, recipe), ATTACKS.get(str(entry.options.get("attack")))
    if not attack:
        return need
    fitting = for_attack(size, recipe, attack, int(entry.options.get("examples", 0)))
    return replace(fitting, multiply_adds=fitting.multiply_adds + need.multiply_adds)


def _pass_cost(size: Size, recipe: ClassifierRecipe) -> float:
    """Multiply-adds in one forward pass."""
    if recipe.architecture in ("small", "smooth"):
        return size.pixels * (54 * recipe.width + 14 * recipe.width**2)
    if recipe.architecture.startswith("wrn-"):
        _, depth, width = recipe.architecture.split("-")
        return size.pixels * 9 * (int(depth) - 4) * (16 * int(width)) ** 2
    return size.pixels * 1e5  # about a ResNet-50
