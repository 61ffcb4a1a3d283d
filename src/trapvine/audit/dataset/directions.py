"""Find triggers that are no exact copies: directions along which some residuals stand apart."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from trapvine.audit.dataset.candidate import Candidate, is_repeat, tail_thresholds
from trapvine.audit.dataset.pool import Pool, Sample, in_batches
from trapvine.audit.dataset.pursuit import Projection, covariance_of, pursue, whitening
from trapvine.audit.dataset.residuals import Residuals, views

_WINDOW, _STRIDE = 6, 4
_IMAGES_FOR_USUAL_WINDOW = 100
_COMPONENTS, _LEADING = 48, 6
_FREQUENCIES = 3
_CANDIDATES_PER_SEARCH = 3
_TAIL_WEIGHT = 0.2
_MIRROR_WEIGHT = 0.1
_LARGEST_PATCH = 0.25
_BLATANT_GAP = 2


def find_directions(pool: Pool, seed: int) -> dict[str, list[Candidate]]:
    """The candidates of each search: `local`, `global` and `periodic`."""
    candidates: dict[str, list[Candidate]] = defaultdict(list)
    for view in views(*pool.images.shape[2:]):
        residuals = Residuals.fit(pool.images, view)
        features = residuals(pool.images)
        centre = features.mean(0)
        # With the images last, a window's features are a few long rows.
        features = features.sub_(centre).flatten(1).T.contiguous().unflatten(0, centre.shape)
        searches = {
            "local": _in_windows(features),
            "global": _in_components(features, seed),
            "periodic": _in_waves(features),
        }
        for kind, found in searches.items():
            for projection in _best_separated(list(found)):
                region = _region(projection.weights, view, pool.images.shape[2:])
                candidates[kind] += _both_ways(projection, residuals, centre, region)
    return candidates


def _in_windows(features: Tensor) -> Iterator[Projection]:
    """Translucent or compressed patches. Here and below, the weights have the shape CHW."""
    _, height, width, _ = features.shape
    windows = [
        np.s_[:, top : top + _WINDOW, left : left + _WINDOW]
        for top in _window_starts(height)
        for left in _window_starts(width)
    ]
    some = features[..., :_IMAGES_FOR_USUAL_WINDOW]
    anywhere = torch.stack([some[window].flatten(0, 2) for window in windows], 2).flatten(1)
    usual = whitening(covariance_of(anywhere))
    for window in windows:
        rows = features[window].flatten(0, 2)
        # A hint: the direction that varies most here, compared with everywhere else.
        hint = torch.linalg.eigh(usual @ covariance_of(rows) @ usual.T)[1][:, -1] @ usual
        best = max(pursue(rows, torch.stack([hint, -hint])), key=lambda found: found.gap)
        weights = torch.zeros(features.shape[:3])
        weights[window] = best.weights.view_as(weights[window])
        yield replace(best, weights=weights)


def _window_starts(length: int) -> list[int]:
    count = math.ceil((length - _WINDOW) / _STRIDE) + 1
    return np.linspace(0, length - _WINDOW, count).round().astype(int).tolist()


def _in_components(features: Tensor, seed: int) -> Iterator[Projection]:
    """Patterns over the whole image, which are strong enough to be a principal component."""
    rows = features.flatten(0, 2)
    torch.manual_seed(seed)
    axes, _, _ = torch.svd_lowrank(rows, min(_COMPONENTS, *rows.shape), niter=1)
    leading = torch.eye(_LEADING, axes.shape[1])
    for found in pursue(axes.T @ rows, torch.cat([leading, -leading])):
        yield replace(found, weights=(axes @ found.weights).view(features.shape[:3]))


def _in_waves(features: Tensor) -> Iterator[Projection]:
    """Stripes: frequencies at which the strongest images agree on the phase."""
    _, height, width, _ = features.shape
    spectra = torch.fft.rfft2(features.sum(0).permute(2, 0, 1).contiguous()).flatten(1)
    power = spectra.real.square() + spectra.imag.square()
    skew = (spectra * power).mean(0) / (power.mean(0) + 1e-9) ** 1.5
    # A trigger on half of the images has no skew, but it has more power than its neighbours.
    level = (power.mean(0) + 1e-9).log().view(height, -1)
    peak = level - torch.maximum(*((level.roll(1, n) + level.roll(-1, n)) / 2 for n in (0, 1)))
    phases = [(at, skew[at]) for at in skew.abs().topk(_FREQUENCIES).indices]
    strongest = peak.argmax()
    phases.append((strongest, spectra[:, strongest].square().mean().sqrt()))
    for frequency, phase in phases:
        spectrum = torch.zeros_like(skew)
        spectrum[frequency] = phase
        wave = torch.fft.irfft2(spectrum.view(height, -1), (height, width))
        weights = wave.expand(features.shape[:3])
        yield Projection.rate(weights, weights.flatten() @ features.flatten(0, 2))


def _best_separated(found: list[Projection]) -> Iterator[Projection]:
    seen: list[np.ndarray] = []
    for projection in sorted(found, key=lambda projection: -projection.gap):
        hits = projection.scores > projection.cut
        if len(seen) < _CANDIDATES_PER_SEARCH and not is_repeat(hits, seen):
            seen.append(hits)
            yield projection


def _region(weights: Tensor, view: tuple[slice, slice], size: tuple[int, ...]) -> np.ndarray:
    """Where `weights` are concentrated; the whole image if they are not."""
    energy = functional.avg_pool2d(weights.square().sum(0)[None, None], 3, 1, 1)
    heavy = (energy >= energy.max() / 10).float()
    region = np.full(size, heavy.mean() > _LARGEST_PATCH and heavy.sum() > (_WINDOW + 2) ** 2)
    if not region.any():
        region[view] = functional.interpolate(heavy, region[view].shape)[0, 0].numpy()
    return region


def _both_ways(
    found: Projection, residuals: Residuals, centre: Tensor, region: np.ndarray
) -> list[Candidate]:
    def score_batch(images: np.ndarray) -> Tensor:
        return (residuals(images) - centre).flatten(1) @ found.weights.flatten()

    def score(sample: Sample) -> np.ndarray:
        return in_batches(score_batch, sample.images).numpy()

    weight = (2 * found.gap) ** 2
    thresholds = tail_thresholds(found.scores, _TAIL_WEIGHT) | {found.cut: weight}
    candidate = Candidate(
        score, found.scores, thresholds, region, blatant=found.gap >= _BLATANT_GAP
    )
    # Where most images carry the trigger, the cluster that stands apart is the clean one.
    return [candidate, candidate.mirrored({found.cut: _MIRROR_WEIGHT * weight})]
