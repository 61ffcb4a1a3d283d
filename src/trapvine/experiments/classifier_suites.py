"""Which models the trials of the classifier scan are made of. docs/trials.md explains them."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

from trapvine.config.poison import STANDARD_FAMILIES
from trapvine.config.trials import Trials
from trapvine.core.seeds import derive_seed

NETWORKS = ("vgg", "resnet", "small")
CLEAN = ("plain", "under-trained", "adversarial", "unequal-classes")
# `evasive` is aimed at the audit of data sets.
_ATTACKS = list(STANDARD_FAMILIES)
# Trials of a variant on each data set, where that is not one.
_COUNTS = {"plain": 8, "under-trained": 5, "adversarial": 3, "unequal-classes": 4}
_COUNTS |= {"badnets": 3, "blended": 3, "sig": 2, "wanet": 2}
# To reach 40 backdoors, the last suite has more of those that implant, and none of the others.
_FINAL = _COUNTS | {"badnets": 4, "blended": 4, "moving-patch": 2, "adaptive-blend": 2}
_FINAL |= {"ftrojan": 2, "bpp": 2, "sample-specific": 2}
_FINAL |= {"label-consistent": 0, "adaptive-patch": 0, "refool": 0}
# The scan was developed on the first two suites, and is measured on the last.
_SUITES = {"tuning": _COUNTS, "held-out": _COUNTS, "final": _FINAL}
# In so short a run, only a network that whitens its input learns these.
_FAINT = ("ftrojan", "bpp", "sample-specific")


@dataclass(frozen=True)
class ClassifierTrial:
    dataset: str
    seed: int
    # An attack's family, or one of `CLEAN`.
    variant: str
    network: str
    images: int


def listed(settings: Trials, seed: int) -> Iterator[tuple[str, ClassifierTrial]]:
    datasets, variants = settings.datasets or ("cifar10", "gtsrb"), (*CLEAN, *_ATTACKS)
    for suite, dataset, variant in product(_SUITES, datasets, variants):
        first = variants.index(variant) + [*_SUITES].index(suite) + (dataset == "gtsrb")
        for number in range(settings.count or _SUITES[suite].get(variant, 1)):
            network = "small" if variant in _FAINT else NETWORKS[(first + number) % len(NETWORKS)]
            drawn = derive_seed(seed, suite, dataset, variant, number)
            yield (
                suite,
                ClassifierTrial(dataset, drawn, variant, network, settings.images or 12_000),
            )
