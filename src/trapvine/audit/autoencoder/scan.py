"""Test whether one place, or one frequency, stands out from the autoencoder's other errors.

Every autoencoder has systematic errors, of a size that depends on how it was trained. So the
worst place is compared with the runners-up in the same picture, and never with a fixed level.
"""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage, stats

_RUNNERS_UP = 20
# The smallest window gets this share of the error rate, and the larger ones the rest.
_FIRST_SHARE = 0.8
# Slower waves, in cycles a pixel, are shading, which differs between any two sets of images.
_SLOWEST_STRIPES = 0.08


@dataclass(frozen=True)
class Peak:
    """A window of side `size` at `row`, `column`; for stripes, a cell of the spectrum."""

    p_value: float
    row: int
    column: int
    size: int


def gap_p_value(heights: np.ndarray) -> float:
    """The chance of so large a gap below the first of `heights`, which are sorted downwards.

    Exact for the top values of a sample with an exponential tail, of any scale and offset: by
    Renyi's representation, each gap times its rank is then an independent exponential.
    """
    gaps = -np.diff(heights) * np.arange(1, len(heights))
    if len(gaps) < 2 or gaps[0] <= 0:
        return 1.0
    return float(stats.f.sf(gaps[0] / max(gaps[1:].mean(), 1e-12), 2, 2 * (len(gaps) - 1)))


def scan_places(pictures: np.ndarray, live: np.ndarray, in_any: bool) -> Peak:
    """The most outstanding square window of whitened `pictures`, over all window sizes.

    `in_any` looks for a trigger in any one picture, and otherwise in all of them together.
    """
    side = min(live.shape[1:])
    first = min(max(side // 6, 1), 4)
    larger = [size for size in first * 2 ** np.arange(1, 6) if size <= side / 3]
    shares = [_FIRST_SHARE, *[(1 - _FIRST_SHARE) / len(larger) for _ in larger]]
    peaks = []
    for size, share in zip([first, *map(int, larger)], shares, strict=True):
        energy = window_energy(pictures, live, size)
        heights = np.sqrt(energy.max(0) if in_any else energy.mean(0))
        # Too few large windows fit side by side, so their runners-up may overlap by half.
        apart = size if size == first else size // 2 + 1
        p_value, row, column = _highest(heights, size + 1, apart)
        peaks.append(Peak(p_value / share, row, column, size))
    return min(peaks, key=lambda peak: peak.p_value)


def window_energy(pictures: np.ndarray, live: np.ndarray, size: int) -> np.ndarray:
    """For each picture and window: the squared mean magnitude, plus the squared mean.

    Magnitudes, unlike squares, let no single bad pixel win. The mean favours a flat patch.
    """

    def mean(values: np.ndarray) -> np.ndarray:
        return torch.nn.functional.avg_pool2d(torch.from_numpy(values), size, 1).numpy()

    live_share = mean(live[None].astype(np.float32)).mean(1).clip(0.5)
    magnitude = mean(np.abs(pictures).mean(1, keepdims=True))[:, 0] / live_share
    return magnitude**2 + np.square(mean(pictures)).mean(1) / live_share


def scan_frequencies(picture: np.ndarray) -> Peak:
    """The most outstanding wave in one whitened picture (CHW)."""
    heights = np.sqrt(np.square(np.abs(np.fft.rfft2(picture))).mean(0))
    down, across = np.fft.fftfreq(picture.shape[1])[:, None], np.fft.rfftfreq(picture.shape[2])
    # Strided convolutions leave lattices with periods of two and four pixels.
    lattice = (4 * down % 1 == 0) & (4 * across % 1 == 0)
    # The image's outline modulates them, which spills into the cells around.
    heights -= ndimage.maximum_filter(heights * lattice, 3, mode=("wrap", "nearest"))
    mirrored = (down < 0) & (2 * across % 1 == 0)
    shading = np.maximum(np.abs(down), across) < _SLOWEST_STRIPES
    heights[lattice | mirrored | shading] = -np.inf
    return Peak(*_highest(heights, 2, 2), size=1)


def _highest(heights: np.ndarray, clear: int, apart: int) -> tuple[float, int, int]:
    """The p-value, row and column of the highest point.

    Runners-up lie at least `clear` steps from it, and `apart` steps from each other.
    """
    left, found = heights.astype(float), list[float]()
    top_row, top_column = np.unravel_index(left.argmax(), left.shape)
    while len(found) <= _RUNNERS_UP and left.max() > -np.inf:
        row, column = map(int, np.unravel_index(left.argmax(), left.shape))
        reach = apart if found else clear
        found.append(left[row, column])
        left[
            max(row - reach + 1, 0) : row + reach, max(column - reach + 1, 0) : column + reach
        ] = -np.inf
    return gap_p_value(np.array(found)), int(top_row), int(top_column)
