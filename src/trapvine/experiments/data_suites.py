"""Which data sets the trials of the data set audit are made of. docs/trials.md explains them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from trapvine.config.poison import STANDARD_FAMILIES
from trapvine.config.trials import Trials
from trapvine.core.seeds import derive_seed

# Not used while the audit was developed.
HELD_OUT = ("sample-specific", "label-consistent", "rotation")
ALL_TO_ALL = "badnets-all-to-all"
_FURTHER = ("colour-filter", "rotation")
_DATASETS = ("cifar10", "gtsrb")
_CLEAN_SIZES = (5000, 2000, 10_000)
_PIPELINES = ("resized", "darker", "jpeg")
_QUIRKS = (
    *("unchanged", "duplicates", "uniform-noise", "similar-noise"),
    *("unequal-classes", "few-classes", "subclasses"),
    *(f"{part}-{pipeline}" for part in ("trusted", "part") for pipeline in _PIPELINES),
)


@dataclass(frozen=True)
class DataTrial:
    dataset: str
    seed: int
    # The attack, or None for a clean set.
    family: str | None = None
    # The poisoned share of the set. None is the attack's published rate.
    rate: float | None = None
    # Something harmless that the audit could mistake for an attack.
    quirk: str | None = None
    # None is the whole training set.
    images: int | None = 10_000
    trusted: int = 0

    @property
    def variant(self) -> str:
        return "_".join(filter(None, (self.family, self.quirk)))


def _suites(dataset: str, number: int) -> dict[str, list[dict[str, Any]]]:
    """Each suite's variants, as they are in their trial of this number."""

    def attack(family: str, **more: Any) -> dict[str, Any]:
        return {"family": family, "rate": 0.05 if family == "wanet" else 0.02, **more}

    def clean(turn: int, quirk: str) -> dict[str, Any]:
        trusted = 1000 if quirk.startswith("trusted") or turn % 2 else 0
        return {"quirk": quirk, "images": _CLEAN_SIZES[turn % 3], "trusted": trusted}

    published = [
        {"family": name, "images": None} for name in STANDARD_FAMILIES if dataset == "cifar10"
    ]
    return {
        "families": [attack(name) for name in STANDARD_FAMILIES],
        "further": [attack(name) for name in _FURTHER],
        "all-to-all": [attack(ALL_TO_ALL)],
        "smallest": [attack(name, rate=0.0025) for name in ("badnets", "blended")],
        "evasive": [{"family": "evasive"}] if dataset == "cifar10" else [],
        "published": published,
        "published-trusted": [each | {"trusted": 2000} for each in published],
        "mixed": [
            attack("badnets", quirk="trusted-resized", trusted=1000),
            attack("blended", quirk="trusted-darker", trusted=1000),
            attack("moving-patch", quirk="part-jpeg"),
            attack("bpp", quirk="uniform-noise"),
        ],
        "clean": [clean(turn, quirk) for turn, quirk in enumerate(_QUIRKS, number)],
    }


def listed(settings: Trials, seed: int) -> Iterator[tuple[str, DataTrial]]:
    """Each trial with its suite. By default an attack has one trial, and a clean variant three."""
    for number, dataset in product(range(settings.count or 3), settings.datasets or _DATASETS):
        for suite, variants in _suites(dataset, number).items():
            for variant in variants if settings.count or suite == "clean" or number == 0 else []:
                trial = DataTrial(dataset, 0, **variant)
                # The seed leaves out the suite, so a set is the same with and without trust.
                yield (
                    suite,
                    replace(
                        trial,
                        seed=derive_seed(seed, dataset, trial.variant, number),
                        images=min(filter(None, (trial.images, settings.images)), default=None),
                    ),
                )
