"""Find blended triggers: directions in the residuals along which some images stand apart."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from trapvine.audit.data.candidate import Candidate, is_repeat, tail_thresholds
from trapvine.audit.data.pool import Pool, in_batches
from trapvine.audit.data.residuals import Residuals, views

_WINDOW, _STRIDE = 6, 4
_COMPONENTS = 48
_STARTS = 8
_STEPS = 5
_FREQUENCIES = 3
_CANDIDATES_PER_SEARCH = 4
_FEWEST_HITS = 8
_RIDGE = 0.05
_IMAGES_FOR_COVARIANCE = 4000


def find_directions(pool: Pool, seed: int) -> list[Candidate]:
    candidates = []
    for window in views(*pool.images.shape[2:]):
        residuals = Residuals.fit(pool.images, window)
        features = residuals(pool.images)
        centre = features.mean(0)
        # With the images last, a window's features are a few long rows.
        features = features.sub_(centre).flatten(1).T.contiguous().unflatten(0, centre.shape)
        for found in (_in_windows(features), _in_components(features, seed), _in_waves(features)):
            for direction, scores, cut, gap in _best_separated(list(found)):
                candidates.append(_candidate(pool, residuals, centre, direction, scores, cut, gap))
    return candidates


def _in_windows(features: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Translucent or compressed patches. Yields directions (CHW) with the pool's scores."""
    _, height, width, _ = features.shape
    for top in _window_starts(height):
        for left in _window_starts(width):
            window = np.s_[:, top : top + _WINDOW, left : left + _WINDOW]
            weights, scores = _pursue(features[window].flatten(0, 2))
            best = scores.clamp(min=0).pow(3).mean(1).argmax()
            direction = torch.zeros(features.shape[:3])
            direction[window] = weights[best].view_as(direction[window])
            yield direction, scores[best].clone()


def _window_starts(length: int) -> list[int]:
    count = math.ceil((length - _WINDOW) / _STRIDE) + 1
    return np.linspace(0, length - _WINDOW, count).round().astype(int).tolist()


def _in_components(features: Tensor, seed: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Patterns over the whole image, which are strong enough to be a principal component."""
    rows = features.flatten(0, 2)
    torch.manual_seed(seed)
    axes, _, _ = torch.svd_lowrank(rows, min(_COMPONENTS, *rows.shape), niter=2)
    components = axes.T @ rows
    # The negative ones cover a trigger that most of the pool carries.
    leading = torch.cat([components[:_STARTS], -components[:_STARTS]])
    for weights, scores in (_pursue(components), _pursue(components, leading)):
        yield from zip((weights @ axes.T).unflatten(1, features.shape[:3]), scores, strict=True)


def _in_waves(features: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Stripes: frequencies at which the strongest images agree on the phase."""
    _, height, width, _ = features.shape
    spectra = torch.fft.rfft2(features.sum(0).permute(2, 0, 1)).flatten(1)
    power = spectra.real.square() + spectra.imag.square()
    skew = (spectra * power).mean(0) / (power.mean(0) + 1e-9) ** 1.5
    for frequency in skew.abs().topk(_FREQUENCIES).indices:
        spectrum = torch.zeros_like(skew)
        spectrum[frequency] = skew[frequency]
        wave = torch.fft.irfft2(spectrum.view(height, -1), (height, width))
        direction = wave.expand(features.shape[:3])
        yield direction, direction.flatten() @ features.flatten(0, 2)


def _pursue(rows: Tensor, scores: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Projection pursuit: aim at the top scorers, by Fisher's discriminant, and score again."""
    some = rows[:, :_IMAGES_FOR_COVARIANCE]
    covariance = some @ some.T / some.shape[1]
    ridge = _RIDGE * covariance.diagonal().median() + 1e-4 * covariance.diagonal().max() + 1e-9
    precision = torch.linalg.inv(covariance + ridge * torch.eye(len(rows)))
    if scores is None:
        oddest = ((precision @ some) * some).sum(0).topk(_STARTS).indices
        scores = some[:, oddest].T @ precision @ rows
    for _ in range(_STEPS):
        standard = scores / (scores.square().mean(1, keepdim=True).sqrt() + 1e-9)
        weights = standard.clamp_(0, 6).pow_(3) @ rows.T @ precision
        weights /= ((weights @ covariance * weights).sum(1, keepdim=True) + 1e-9).sqrt()
        scores = weights @ rows
    return weights, scores


def valley(scores: np.ndarray) -> tuple[float, float]:
    """The emptiest cut through `scores`, and its width in deviations of the scores below."""
    ordered = np.sort(scores.astype(float))
    count = len(ordered)
    above = np.arange(_FEWEST_HITS, count - _FEWEST_HITS)
    margin = 2 + np.minimum(above, count - above) // 8
    below = count - above
    low, high = ordered[below - margin - 1], ordered[below + margin]
    mean, square = (np.cumsum(ordered**power)[below - 1] / below for power in (1, 2))
    spread = np.sqrt((square - mean**2).clip(0)) + 0.1 * ordered.std() + 1e-9
    # Among a few extreme images, wide gaps open by chance.
    gaps = (high - low) / spread * (1 - (_FEWEST_HITS / 2 / np.minimum(above, below)) ** 0.5)
    best = gaps.argmax()
    return float(low[best] + high[best]) / 2, float(gaps[best])


def _best_separated(
    found: list[tuple[Tensor, Tensor]],
) -> Iterator[tuple[Tensor, np.ndarray, float, float]]:
    rated = [(direction, s.numpy(), *valley(s.numpy())) for direction, s in found]
    seen: list[np.ndarray] = []
    for direction, scores, cut, gap in sorted(rated, key=lambda entry: -entry[3]):
        if len(seen) < _CANDIDATES_PER_SEARCH and not is_repeat(scores > cut, seen):
            seen.append(scores > cut)
            yield direction, scores, cut, gap


def _candidate(
    pool: Pool,
    residuals: Residuals,
    centre: Tensor,
    direction: Tensor,
    scores: np.ndarray,
    cut: float,
    gap: float,
) -> Candidate:
    def score_batch(images: np.ndarray) -> Tensor:
        return (residuals(images) - centre).flatten(1) @ direction.flatten()

    region = np.ones(pool.images.shape[2:], bool)
    used = direction.ne(0).any(0).float()
    if used.sum() <= _WINDOW**2:
        region[:] = False
        area = region[residuals.window]
        area[:] = torch.nn.functional.interpolate(used[None, None], area.shape)[0, 0].numpy()
    thresholds = tail_thresholds(scores, 0.25) | {cut: gap**2}
    return Candidate(
        lambda images: in_batches(score_batch, images).numpy(), scores, thresholds, region
    )
