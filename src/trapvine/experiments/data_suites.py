"""Which cases the trials of the data set audit run. Snakemake loads this, so it stays light."""

from dataclasses import dataclass
from typing import Literal

from trapvine.config.poison import Poison

DATASETS = ("mnist", "cifar10", "gtsrb")


@dataclass(frozen=True)
class Variant:
    """One kind of case, repeated with `cases` seeds."""

    name: str
    cases: int
    poison: Poison | None = None
    # None takes all the images that the trusted set leaves.
    suspect_images: int | None = 10_000
    trusted_images: int = 1000
    twist: Literal["shifted", "duplicated", "declared", "jpeg"] | None = None
    # Whether the poisoned images are relabelled, as a class drawn for each case.
    flipped: bool = False


_RANDOM_PATCH = Poison(pattern="random", position="random", rate=0.01)
_WHOLE_IMAGE = (Poison(trigger="blended"), Poison(trigger="sinusoidal"))


def _changed(poison: Poison, **changes: object) -> Poison:
    return poison.model_copy(update=changes)


def _clean(dataset: str) -> list[Variant]:
    variants = [
        Variant("same source", 10),
        Variant("shifted class balance", 10, suspect_images=5000, twist="shifted"),
        Variant("near-duplicates", 10, suspect_images=5000, twist="duplicated"),
    ]
    return variants + [Variant("tracks declared", 10, twist="declared")] * (dataset == "gtsrb")


def _other() -> list[Variant]:
    patch = _changed(_RANDOM_PATCH, rate=0.02)
    poisons = {
        "white 3x3": _changed(patch, pattern="white", size=3),
        "checkerboard 3x3": _changed(patch, pattern="checkerboard", size=3),
        "one pixel": _changed(patch, size=1),
        "patch at opacity 0.3": _changed(patch, opacity=0.3),
        **{
            f"{p.trigger} at opacity 0.04": _changed(p, rate=0.02, opacity=0.04)
            for p in _WHOLE_IMAGE
        },
    }
    variants = [Variant(name, 1, poison, 5000) for name, poison in poisons.items()]
    return [*variants, Variant("patch, then JPEG", 1, patch, 5000, twist="jpeg")]


def suites(dataset: str) -> dict[str, list[Variant]]:
    """The variants of each suite that runs on `dataset`."""
    power = [_changed(p, rate=rate) for p in _WHOLE_IMAGE for rate in (0.003, 0.006, 0.01, 0.03)]
    flipped = [_changed(p, rate=0.05) for p in (_RANDOM_PATCH, Poison(trigger="blended"))]
    paper = {"paper": [Variant("white square on class 0", 20, Poison(classes=[0]), None)]}
    return {
        "clean": _clean(dataset),
        **(paper if dataset == "mnist" else {}),
        "patch": [Variant("random 4x4 patch", 10, _RANDOM_PATCH)],
        "flipped": [Variant(poison.trigger, 1, poison, 5000, flipped=True) for poison in flipped],
        "power": [Variant(poison.trigger, 2, poison, 5000) for poison in power],
        "other": _other(),
    }
