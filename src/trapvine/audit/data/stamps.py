"""Find opaque patches: pixel values that many different images share at one spot."""

import numpy as np

from trapvine.audit.data.candidate import Candidate, is_repeat
from trapvine.audit.data.pool import Pool
from trapvine.audit.data.template import grow

_FEWEST_COPIES = 4
# Overexposed areas repeat exactly too, but they fade out where a stamp stops short.
_SHARP_STEP = 24
# How many times more common than one pixel away the content of a window must be.
_LEAST_EXCESS = 3
_MOST_CANDIDATES = 16
_SAME_STAMP = 0.9
_MOST_WINDOWS = 200
_KEYS_PER_STRIP = 2**24
# Rows of keys that a window's count, and those of its neighbours, depend on.
_MARGIN = 4
_MIXER = np.uint32(0x9E3779B1)


def find_stamps(pool: Pool) -> list[Candidate]:
    # Copies of a whole image share every window.
    distinct = np.sort(
        list({hash(image.tobytes()): n for n, image in enumerate(pool.images)}.values())
    )
    windows = [window for side in (1, 2, 3) for window in _odd_windows(pool.images, distinct, side)]
    windows.sort(key=lambda window: -window[0])
    candidates: list[Candidate] = []
    seen: list[np.ndarray] = []
    found: list[np.ndarray] = []
    for _, side, row, column, key in windows[:_MOST_WINDOWS]:
        top, left = max(row - 1, 0), max(column - 1, 0)
        around = pool.images[:, :, top : row + side + 1, left : column + side + 1]
        carriers = _corner_keys(around, side)[row - top, column - left] == key
        if is_repeat(carriers, seen, _SAME_STAMP):
            continue
        seen.append(carriers)
        window = np.zeros(pool.images.shape[2:], bool)
        window[row : row + side, column : column + side] = True
        candidate = grow(pool, carriers, window)
        hits = candidate.pool_scores > next(iter(candidate.thresholds))
        if not is_repeat(hits, found, _SAME_STAMP):
            found.append(hits)
            candidates.append(candidate)
        if len(seen) == _MOST_CANDIDATES:
            break
    return candidates


def _corner_keys(images: np.ndarray, side: int) -> np.ndarray:
    """A hash of each window (HWN), or 0 unless sharp edges meet there, as at a stamp's corner."""
    planes = np.ascontiguousarray(images.transpose(1, 2, 3, 0))
    pixels = np.zeros(planes.shape[1:], np.uint32)
    for plane in planes:
        pixels *= _MIXER
        pixels += plane
    height, width = len(pixels) - side + 1, pixels.shape[1] - side + 1
    keys = np.ones_like(pixels[:height, :width])
    for row, column in np.ndindex(side, side):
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
