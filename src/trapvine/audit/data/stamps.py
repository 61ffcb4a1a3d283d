"""Find opaque patches: pixel values that many different images share at one spot."""

import numpy as np
import torch
from scipy import ndimage

from trapvine.audit.data.candidate import Candidate, is_repeat
from trapvine.audit.data.pool import Pool, in_batches

_FEWEST_COPIES = 4
# How many times more common than one pixel away the content of a window must be.
_LEAST_EXCESS = 3
_MOST_CANDIDATES = 8
_MOST_WINDOWS = 200
_KEYS_PER_STRIP = 2**24
_IMAGES_TO_COMPARE = 300
# Rows of keys that a window's count, and those of its neighbours, depend on.
_MARGIN = 3
_MIXER = np.uint32(0x9E3779B1)


def find_stamps(pool: Pool) -> list[Candidate]:
    # Copies of a whole image share every window.
    distinct = np.sort(
        list({hash(image.tobytes()): n for n, image in enumerate(pool.images)}.values())
    )
    windows = [window for side in (1, 2) for window in _odd_windows(pool.images, distinct, side)]
    windows.sort(key=lambda window: -window[0])
    candidates: list[Candidate] = []
    seen: list[np.ndarray] = []
    for excess, side, row, column, key in windows[:_MOST_WINDOWS]:
        top, left = max(row - 1, 0), max(column - 1, 0)
        around = pool.images[:, :, top : row + side + 1, left : column + side + 1]
        carriers = _corner_keys(around, side)[row - top, column - left] == key
        if is_repeat(carriers, seen):
            continue
        seen.append(carriers)
        window = np.zeros(pool.images.shape[2:], bool)
        window[row : row + side, column : column + side] = True
        candidates.append(_grow(pool.images, carriers, window, excess))
        if len(candidates) == _MOST_CANDIDATES:
            break
    return candidates


def _corner_keys(images: np.ndarray, side: int) -> np.ndarray:
    """A hash of each window (HWN); 0 where its content runs on, as a plain background does."""
    pixels = np.zeros(images[:, 0].shape, np.uint32)
    for channel in images.swapaxes(0, 1):
        pixels = pixels * np.uint32(257) + channel
    pixels = np.ascontiguousarray(pixels.transpose(1, 2, 0))
    height, width = len(pixels) - side + 1, pixels.shape[1] - side + 1
    keys = np.ones_like(pixels[:height, :width])
    for row, column in np.ndindex(side, side):
        keys *= _MIXER
        keys += pixels[row : row + height, column : column + width]
    for view in (keys, keys.swapaxes(0, 1)):
        changes = view[1:] != view[:-1]
        ends = np.zeros_like(view, bool)
        ends[1:] = changes
        ends[:-1] |= changes
        if view is keys:
            ends_vertically = ends
    return keys * (ends_vertically & ends.swapaxes(0, 1))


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


def _grow(images: np.ndarray, carriers: np.ndarray, window: np.ndarray, excess: float) -> Candidate:
    """Widen `window` to all the pixels that its carriers share and other images do not."""
    examples = images[np.flatnonzero(carriers)[:_IMAGES_TO_COMPARE]]
    others = images[np.flatnonzero(~carriers)[:_IMAGES_TO_COMPARE]]
    template = np.sort(examples, axis=0)[len(examples) // 2]
    shared = (examples == template).all(axis=1).mean(axis=0)
    common = 2 * (others == template).all(axis=1).sum(axis=0) > len(others)
    # About one carrier in `excess` has the window's content by chance.
    agreed = (shared >= np.clip(1 - 2 / excess, 0.6, 0.99)) & ~common
    mask = ndimage.binary_propagation(window, np.ones((3, 3)), agreed | window)
    ring = ndimage.binary_dilation(mask) & ~mask
    rows, columns = ndimage.distance_transform_edt(
        ~mask, False, return_distances=False, return_indices=True
    )
    continued = template[:, rows[ring], columns[ring]]

    def score_batch(batch: np.ndarray) -> torch.Tensor:
        distance = np.abs(batch[:, :, mask].astype(np.int16) - template[:, mask]).mean((1, 2))
        # A white sky holds a white square too, but no edge around it.
        edge = (batch[:, :, ring] != continued).any(axis=1).sum(axis=1) / max(ring.sum(), 1)
        return torch.from_numpy(np.where(distance == 0, edge, -distance / 255))

    def score(batch: np.ndarray) -> np.ndarray:
        return in_batches(score_batch, batch).numpy()

    scores = score(images)
    threshold = float(np.median(scores[carriers]).clip(0) / 4)
    return Candidate(
        score, scores, {threshold: excess}, ndimage.binary_fill_holes(mask), exact=True
    )
