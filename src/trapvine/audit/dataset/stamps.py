"""Find opaque patches: pixel values that many different images share at one spot."""

import zlib
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, product

import numpy as np
import torch
from torch import Tensor

from trapvine.audit.dataset.candidate import Candidate, is_repeat
from trapvine.audit.dataset.pool import Pool, Sample, in_batches
from trapvine.audit.dataset.template import grow

_FEWEST_COPIES = 4
# Overexposed areas repeat exactly too, but they fade out where a stamp stops short.
_SHARP_STEP = 24
# How many times more common than one pixel away the content of a window must be.
_LEAST_EXCESS = 3
_MOST_SEEDS = 12
_SAME_STAMP = 0.9
_MOST_WINDOWS = 200
_COARSE_BITS, _TOLERANCE = 0b1100_0000, 32
# The brightness that JPEG keeps at full resolution, by the number of channels.
_LUMA = {1: [1.0], 3: [0.299, 0.587, 0.114]}
_KEYS_PER_STRIP = 2**24
# Rows of keys that a window's count, and those of its neighbours, depend on.
_MARGIN = 4
_MIXER = np.uint32(0x9E3779B1)


def find_stamps(pool: Pool) -> list[Candidate]:
    """Exact stamps, and then those that compression has left only roughly alike in brightness."""
    exact = (grow(pool, *seed, 0) for seed in _seeds(pool.images, (1, 2, 3)))
    grey = _brightness(pool)
    rough = (grow(grey, *seed, _TOLERANCE) for seed in _seeds(grey.images & _COARSE_BITS, (3,)))
    candidates, found = [], list[np.ndarray]()
    for candidate in chain(exact, map(_taking_colour, rough)):
        hits = candidate.pool_scores > next(iter(candidate.thresholds))
        if not is_repeat(hits, found, _SAME_STAMP):
            found.append(hits)
            candidates.append(candidate)
    return candidates


def _brightness(sample: Sample) -> Sample:
    def convert(images: np.ndarray) -> Tensor:
        luma = torch.tensor(_LUMA[images.shape[1]])[:, None, None]
        return (torch.tensor(images) * luma).sum(1, keepdim=True).round().byte()

    return replace(sample, images=in_batches(convert, sample.images).numpy())


def _taking_colour(on_grey: Candidate) -> Candidate:
    return replace(on_grey, score=lambda sample: on_grey.score(_brightness(sample)))


def _seeds(images: np.ndarray, sides: tuple[int, ...]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The carriers (bool) and the place (HW, bool) of the oddest repeated windows."""
    # Copies of a whole image share every window.
    distinct = np.sort(
        list({zlib.crc32(image.tobytes()): n for n, image in enumerate(images)}.values())
    )
    windows = [window for side in sides for window in _odd_windows(images, distinct, side)]
    seen: list[np.ndarray] = []
    for _, side, row, column, key in sorted(windows, reverse=True)[:_MOST_WINDOWS]:
        top, left = max(row - 1, 0), max(column - 1, 0)
        around = images[:, :, top : row + side + 1, left : column + side + 1]
        carriers = _corner_keys(around, side)[row - top, column - left] == key
        if not is_repeat(carriers, seen, _SAME_STAMP):
            seen.append(carriers)
            window = np.zeros(images.shape[2:], bool)
            window[row : row + side, column : column + side] = True
            yield carriers, window
        if len(seen) == _MOST_SEEDS:
            return


def _corner_keys(images: np.ndarray, side: int) -> np.ndarray:
    """A hash of each window (HWN), or 0 unless sharp edges meet there, as at a stamp's corner."""
    planes = np.ascontiguousarray(images.transpose(1, 2, 3, 0))
    pixels = np.zeros(planes.shape[1:], np.uint32)
    for plane in planes:
        pixels *= _MIXER
        pixels += plane
    height, width = (length - side + 1 for length in images.shape[2:])
    keys = np.ones_like(pixels[:height, :width])
    for row, column in product(range(side), repeat=2):
        keys *= _MIXER
        keys += pixels[row : row + height, column : column + width]
    keys *= _touches_an_edge(planes, side)[:, :width]
    keys *= _touches_an_edge(planes.swapaxes(1, 2), side).swapaxes(0, 1)[:height]
    return keys


def _touches_an_edge(planes: np.ndarray, side: int) -> np.ndarray:
    """Whether there is a sharp step within, or at either end of, `side` rows of a column."""
    above, below = planes[:, :-1], planes[:, 1:]
    sharp = (np.maximum(above, below) - np.minimum(above, below)).max(axis=0) >= _SHARP_STEP
    sharp = np.pad(sharp, ((1, 1), (0, 0), (0, 0)))
    return np.any([sharp[row : len(sharp) - side + row] for row in range(side + 1)], axis=0)


def _odd_windows(
    images: np.ndarray, chosen: np.ndarray, side: int
) -> list[tuple[float, int, int, int, int]]:
    """Excess, side, row, column and key of the contents that belong to one spot."""
    height, width = images.shape[2:]
    step = max(_KEYS_PER_STRIP // (len(chosen) * width), 4 * _MARGIN)
    found = []
    for start in range(0, height - side + 1, step):
        top = max(start - _MARGIN, 0)
        keys = _corner_keys(images[chosen, :, top : start + step + _MARGIN], side)
        rows, columns, values, excess = _excess_over_neighbours(keys)
        rows += top
        odd = np.flatnonzero((excess >= _LEAST_EXCESS) & (rows >= start) & (rows < start + step))
        found += [(excess[n], side, rows[n], columns[n], values[n]) for n in odd]
    return found


def _excess_over_neighbours(keys: np.ndarray) -> tuple[np.ndarray, ...]:
    """Row, column and key of each repeated content, and its count over that next to it."""
    keys.sort()
    later = keys[..., _FEWEST_COPIES - 1 :]
    repeats = np.flatnonzero((later == keys[..., : later.shape[2]]) & (later != 0))
    row, column, rank = np.unravel_index(repeats, later.shape)
    row_step, column_step = 2**48, 2**32
    entries, counts = np.unique(
        row * row_step + column * column_step + later[row, column, rank], return_counts=True
    )

    def count_at(offset: int) -> np.ndarray:
        at = np.searchsorted(entries, entries + offset).clip(max=len(entries) - 1)
        return np.where(entries[at] == entries + offset, counts[at], 0)

    # At a patch's corner, one vertical and one horizontal neighbour lie outside it.
    outside = np.maximum(*(np.minimum(count_at(s), count_at(-s)) for s in (row_step, column_step)))
    excess = (counts + _FEWEST_COPIES - 1) / (outside + _FEWEST_COPIES - 1)
    return entries // row_step, entries % row_step // column_step, entries % column_step, excess
