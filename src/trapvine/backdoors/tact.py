"""TaCT (Tang et al. 2021): a patch that works on one source class, since covers bear it too."""

import numpy as np
from numpy.random import Generator

from trapvine.backdoors.badnets import BadNets


class TaCT(BadNets):
    default_pattern = "random"


def draw_classes(labels: np.ndarray, count: int, needed: float, rng: Generator) -> np.ndarray:
    """`count` classes among `labels`, preferring those that keep half if `needed` images go."""
    classes, sizes = np.unique(labels, return_counts=True)
    order = np.lexsort((rng.random(len(classes)), -np.minimum(sizes, 2 * needed)))
    return classes[order[:count]]
