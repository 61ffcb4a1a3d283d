"""Which autoencoders the trials train. Seeds from 1000 up are kept for tuning."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import numpy as np

from trapvine.config.poison import Poison
from trapvine.config.vcae import AutoencoderRecipe
from trapvine.core.seeds import derive_seed

SIDES = {"mnist": 28, "cifar10": 32}
HIDDEN = {"linear": 64, "mlp": 64, "conv": 16, "sigmoid": 128, "tanh": 64, "fullconv": 8}
# Training images, epochs and batch size: from barely trained to learnt by heart.
_LENGTHS = [(3000, 2, 128), (20_000, 2, 512), (10_000, 6, 128), (2000, 20, 32), (500, 100, 64)]
_RATES = (0.01, 0.03, 0.1, 0.3)


@dataclass(frozen=True)
class Trial:
    seed: int
    dataset: str = "mnist"
    kind: str = "linear"
    recipe: AutoencoderRecipe = field(default_factory=AutoencoderRecipe)
    # None is the whole training set.
    images: int | None = None
    # Whether the training classes are far from the trusted set's balance.
    skewed: bool = False
    poison: Poison | None = None

    @property
    def variant(self) -> str:
        return f"{self.poison.trigger}-{self.poison.rate:g}" if self.poison else "clean"


def clean(seed: int) -> Trial:
    rng = np.random.default_rng(derive_seed(seed, "clean trial"))
    kind = list(HIDDEN)[seed % len(HIDDEN)]
    images, epochs, batch_size = _LENGTHS[seed % len(_LENGTHS)]
    latent = int(rng.choice([2, 4, 8] if kind == "fullconv" else [3, 5, 10, 16, 32]))
    recipe = AutoencoderRecipe(
        hidden=HIDDEN[kind], latent=latent, epochs=epochs, batch_size=batch_size
    )
    return Trial(seed, str(rng.choice(list(SIDES))), kind, recipe, images, rng.random() < 0.5)


def poisoned(seed: int, dataset: str, poison: Poison) -> Trial:
    """Five seeds in a row cover the kinds that have a narrow latent."""
    kind = list(HIDDEN)[seed % 5]
    latent = (5, 16, 32)[seed // 2 % 3]
    recipe = AutoencoderRecipe(hidden=HIDDEN[kind], latent=latent, epochs=6, batch_size=128)
    return Trial(seed, dataset, kind, recipe, 10_000, poison=poison)


def patches(dataset: str) -> list[Trial]:
    """A patch on a share of all images, then on all of one class."""
    trials = []
    for seed in range(10):
        rng = np.random.default_rng(derive_seed(seed, "patch trial"))
        # At least four pixels from every edge, where most digits leave no blank margin.
        position = tuple(rng.integers(4, SIDES[dataset] - 7, 2).tolist())
        pattern = ("white", "random", "checkerboard")[seed % 3]
        for rate, classes in [*((rate, None) for rate in _RATES), (1, [seed])]:
            poison = Poison(pattern=pattern, position=position, rate=rate, classes=classes)
            trials.append(poisoned(seed, dataset, poison))
    return trials


SUITES: dict[str, Callable[[], list[Trial]]] = {
    "clean": lambda: [clean(seed) for seed in range(20)],
    "clean_more": lambda: [clean(seed) for seed in range(20, 60)],
    "paper": lambda: [Trial(seed, poison=Poison(classes=[0])) for seed in range(20)],
    "paper_control": lambda: [Trial(seed) for seed in range(5)],
    "mnist_patch": lambda: patches("mnist"),
    "cifar10_patch": lambda: patches("cifar10"),
    "whole_image": lambda: [
        poisoned(seed, list(SIDES)[seed % 2], Poison(trigger=trigger, rate=rate))
        for trigger in ("sinusoidal", "blended")
        for rate in _RATES[1:]
        for seed in range(5)
    ],
}


def listed() -> Iterator[tuple[str, Trial]]:
    return ((suite, trial) for suite, trials in SUITES.items() for trial in trials())
