"""Projection pursuit for a small, tight cluster among many feature vectors."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

_FEWEST_HITS = 12
_RIDGE = 0.05
_IMAGES_FOR_COVARIANCE = 4000
_EXEMPLARS, _NEIGHBOURHOODS, _NEIGHBOURHOOD_SIZE = 384, 8, 384
_STARTS = 6
_STEPS = 3
_TOP_SCORERS = 48


@dataclass(frozen=True)
class Projection:
    """`weights` give `scores`, which have their emptiest valley, of width `gap`, at `cut`."""

    weights: Tensor
    scores: np.ndarray
    cut: float
    gap: float

    @classmethod
    def rate(cls, weights: Tensor, scores: Tensor) -> "Projection":
        return cls(weights, scores.numpy().copy(), *valley(scores.numpy()))


def valley(scores: np.ndarray) -> tuple[float, float]:
    """The emptiest cut through `scores`, and its width over the spreads on its two sides.

    A trigger makes a second mode, far from the first. A natural tail is wide, and gets under 1.5.
    """
    ordered = np.sort(scores).astype(float)
    count = len(ordered)
    few = np.geomspace(_FEWEST_HITS, count / 2, 100).astype(int)
    above, fewer = np.concatenate([few, count - few]), np.concatenate([few, few])
    below, margin = count - above, 2 + fewer // 8
    low, high = ordered[below - margin - 1], ordered[below + margin]
    sums = np.stack([ordered, ordered**2]).cumsum(axis=1)
    moments = (sums[:, below - 1] / below, (sums[:, -1:] - sums[:, below - 1]) / above)
    spread = sum(np.sqrt((square - mean**2).clip(0)) for mean, square in moments)
    # Among a few extreme images, wide gaps open by chance.
    trust = 1 - np.sqrt(_FEWEST_HITS / 2 / fewer)
    gaps = (high - low) / (spread + 0.05 * ordered.std() + 1e-9) * trust
    best = gaps.argmax()
    return float(low[best] + high[best]) / 2, float(gaps[best])


def whitening(covariance: Tensor) -> Tensor:
    """A matrix that makes features uncorrelated, and does not blow up the constant ones."""
    ridge = _RIDGE * covariance.diagonal().mean() + 1e-6
    identity = torch.eye(len(covariance))
    root = torch.linalg.cholesky(covariance + ridge * identity)
    return torch.linalg.solve_triangular(root, identity, upper=False)


def covariance_of(rows: Tensor) -> Tensor:
    some = rows[:, :_IMAGES_FOR_COVARIANCE]
    return some @ some.T / some.shape[1]


def pursue(rows: Tensor, hints: Tensor) -> list[Projection]:
    """Climb from `hints` (weights) and from crowded spots. `rows` is features by images."""
    whiten = whitening(covariance_of(rows))
    white = whiten @ rows
    lengths = white.square().sum(0).sqrt()
    # Only directions count, or the few busiest images would win every time.
    unit = white.div_(lengths + lengths.mean() / 4 + 1e-9)
    scores = torch.cat([hints @ rows, _crowded(unit) @ unit])
    for _ in range(_STEPS):
        scores = _aim(unit, scores) @ unit
    weights = _aim(unit, scores) @ whiten
    return [Projection.rate(*pair) for pair in zip(weights, weights @ rows, strict=True)]


def _aim(unit: Tensor, scores: Tensor) -> Tensor:
    count = min(_TOP_SCORERS, max(scores.shape[1] // 100, _FEWEST_HITS))
    return unit[:, scores.topk(count, sorted=False).indices].mean(2).T


def _crowded(unit: Tensor) -> Tensor:
    """A few unlike exemplars that each have a close match in most parts of the pool."""
    exemplars = unit[:, -_EXEMPLARS:].T
    size = min(_NEIGHBOURHOOD_SIZE, unit.shape[1] // _NEIGHBOURHOODS)
    similarity = exemplars @ unit[:, : size * _NEIGHBOURHOODS]
    crowding = similarity.unflatten(1, (_NEIGHBOURHOODS, size)).amax(2).median(1).values
    chosen = []
    for _ in range(_STARTS):
        best = int(crowding.argmax())
        chosen.append(best)
        crowding[exemplars @ exemplars[best] > 0.7 * crowding[best]] = -1
    return exemplars[chosen]
