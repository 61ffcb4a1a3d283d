"""From the peak of a scan to a trigger: its pixels, its picture and the classes it shows in."""

import itertools

import numpy as np

from trapvine.audit.autoencoder.background import Background
from trapvine.audit.autoencoder.scan import Peak, window_energy

_UNWHITENING_STEPS = 10
# A class is named if its score is this many standard errors, and this share of the top score.
_CLEAR_ERRORS = 3
_CLEAR_SHARE = 0.5


def recover_patch(
    pictures: np.ndarray, peak: Peak, background: Background
) -> tuple[np.ndarray, np.ndarray]:
    """The change that the trigger makes (CHW, of arbitrary strength), and its pixels (HW)."""
    energy = window_energy(background.whiten(pictures), background.live, peak.size)
    picture = pictures[energy[:, peak.row, peak.column].argmax()]
    margin = peak.size // 2
    near = tuple(
        slice(max(at - margin, 0), at + peak.size + margin) for at in (peak.row, peak.column)
    )
    mask = np.zeros(picture.shape[1:], bool)
    mask[near] = True
    strength = np.abs(_change_within(mask, picture, background) / background.spread).mean(0)
    mask[near] = _best_rectangle(strength[near], background.live.mean(0)[near])
    return _change_within(mask, picture, background), mask


def _change_within(mask: np.ndarray, picture: np.ndarray, background: Background) -> np.ndarray:
    """The change inside `mask` whose foreign part best matches that of `picture`."""
    change = np.zeros_like(picture)
    for _ in range(_UNWHITENING_STEPS):
        change += mask * background.foreign(picture - change)
    return change


def _best_rectangle(strength: np.ndarray, live: np.ndarray) -> np.ndarray:
    """The rectangle that a flat box fits best. A trigger may well have dead pixels in it."""
    excess = (strength - np.quantile(strength, 0.25)) * (live > 0)
    area = 0.25 + 0.75 * (live > 0)
    rows, columns = (
        itertools.starmap(slice, itertools.combinations([*range(0, n, 1 + n // 20), n], 2))
        for n in strength.shape
    )
    best = max(
        itertools.product(rows, columns), key=lambda box: excess[box].sum() / area[box].sum() ** 0.5
    )
    inside = np.zeros(strength.shape, bool)
    inside[best] = True
    return inside


def recover_stripes(picture: np.ndarray, peak: Peak) -> tuple[np.ndarray, np.ndarray]:
    """As `recover_patch`, for the one wave of `picture` (CHW) at `peak`."""
    spectrum = np.fft.rfft2(picture)
    wave = np.zeros_like(spectrum)
    wave[:, peak.row, peak.column] = spectrum[:, peak.row, peak.column]
    return np.fft.irfft2(wave, picture.shape[1:]), np.ones(picture.shape[1:], bool)


def draw_trigger(change: np.ndarray, mask: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """The mean image, changed until the strongest pixels reach black or white; 0 off the mask."""
    room = np.where(change > 0, 1 - mean, mean).clip(0.25)
    strongest = np.quantile((np.abs(change) / room)[:, mask], 0.9)
    return ((mean + change / max(strongest, 1e-9)).clip(0, 1) * mask).astype(np.float32)


def score_classes(
    residuals: np.ndarray,
    labels: np.ndarray,
    class_count: int,
    change: np.ndarray,
    background: Background,
) -> tuple[np.ndarray, list[int]]:
    """How much of the trigger each class's reconstructions gain, and the classes to name.

    A score is the root mean square change in the trigger's pixels, on their scale of 0 to 1.
    """
    template = background.foreign(change)
    size = np.linalg.norm(change) / max(int(np.count_nonzero(change)), 1) ** 0.5
    unit = size / max(np.vdot(template, change), 1e-12)
    gains = np.tensordot(residuals, template, 3) * unit
    counts = np.bincount(labels, minlength=class_count).clip(1)
    scores = np.bincount(labels, gains, class_count) / counts
    errors = (gains - scores[labels]).std() / np.sqrt(counts)
    clear = scores > np.maximum(_CLEAR_ERRORS * errors, _CLEAR_SHARE * scores.max())
    return scores, [int(label) for label in np.argsort(-scores) if clear[label]]
