"""What trusted images look like, and so which part of a picture is foreign to them."""

from dataclasses import dataclass

import numpy as np
import scipy.linalg

_AXES = 200
# Variation along an axis with less variance than this counts as foreign.
_RIDGE = 0.03
# Keeps faint noise from looking large at pixels that never vary, such as MNIST's corners.
_SMALLEST_SPREAD = 0.05


def principal_axes(rows: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Up to `count` variances, largest first, and their unit axes as rows. None is zero."""
    centred = (rows - rows.mean(0, dtype=float)).astype(np.float32)
    last = len(rows) - 1
    squares, weights = scipy.linalg.eigh(
        centred @ centred.T, subset_by_index=(max(last + 1 - count, 0), last)
    )
    kept = np.flatnonzero(squares > max(1e-5 * squares[-1], 1e-12))[::-1]
    return squares[kept] / len(rows), (weights[:, kept] / np.sqrt(squares[kept])).T @ centred


def live_pixels(images: np.ndarray, reconstructions: np.ndarray) -> np.ndarray:
    """False where an output has died, as ReLUs do: it stays black though the images are lit."""
    silent = np.abs(reconstructions) < 1e-3
    missed = (images * silent).mean(0)
    given = reconstructions.mean(0).clip(0)
    return missed <= np.minimum(given / 4, silent.mean(0) / 10) + 0.003


@dataclass(frozen=True)
class Background:
    """A low-rank Gaussian model of the trusted images. Pictures are NCHW."""

    mean: np.ndarray
    live: np.ndarray
    axes: np.ndarray
    explained: np.ndarray
    spread: np.ndarray

    @classmethod
    def fit(cls, images: np.ndarray, live: np.ndarray) -> "Background":
        variances, axes = principal_axes((images * live).reshape(len(images), -1), _AXES)
        mean, explained = images.mean(0), variances / (variances + _RIDGE)
        unscaled = cls(mean, live, axes, explained, np.ones_like(mean))
        spread = np.hypot(unscaled.foreign(images - mean).std(0), _SMALLEST_SPREAD)
        return cls(mean, live, axes, explained, spread)

    def foreign(self, differences: np.ndarray) -> np.ndarray:
        """What is left once the ways in which trusted images vary are taken out."""
        flat = (differences * self.live).reshape(-1, self.live.size)
        return (flat - (flat @ self.axes.T * self.explained) @ self.axes).reshape(differences.shape)

    def whiten(self, differences: np.ndarray) -> np.ndarray:
        """The foreign part, in units of what trusted images leave at each pixel."""
        return self.foreign(differences) / self.spread
