"""The vine density: images whose latents are unlikely under a D-vine of trusted latents."""

import numpy as np
import torch
from scipy import stats

from trapvine.audit.data.candidate import Candidate, tail_thresholds
from trapvine.audit.data.pool import Pool, in_batches, shrink
from trapvine.config.vcae import AutoencoderRecipe
from trapvine.vcae.autoencoder import train_autoencoder
from trapvine.vcae.vine import LatentDensity

_SIDE = 16
_STEPS = 120
_BATCH = 128
_MOST_TO_FIT = 500
_FEWEST_TO_FIT = 30


def find_unlikely(pool: Pool, seed: int) -> list[Candidate]:
    """The encoder learns from the whole pool; half the trusted groups go to the vine."""
    small = in_batches(lambda images: (255 * shrink(images, _SIDE)).round().byte(), pool.images)
    recipe = AutoencoderRecipe(
        hidden=32,
        batch_size=_BATCH,
        epochs=max(1, _STEPS * _BATCH // len(small)),
        learning_rate=3e-3,
    )
    encoder = train_autoencoder(small.numpy(), recipe, seed).encoder

    def encode(images: np.ndarray) -> np.ndarray:
        with torch.no_grad():
            return in_batches(lambda batch: encoder(shrink(batch, _SIDE)), images).numpy()

    groups = np.random.default_rng(seed).permutation(np.unique(pool.groups[pool.trusted]))
    fitted = np.isin(pool.groups, groups[: min(len(groups) // 2, _MOST_TO_FIT)])
    latents = encode(pool.images[fitted])
    if len(np.unique(latents, axis=0)) < _FEWEST_TO_FIT:
        return []
    density = LatentDensity.fit(latents, seed)

    def score(images: np.ndarray) -> np.ndarray:
        return -_log_density(density, encode(images))

    scores = score(pool.images)
    everywhere = np.ones(pool.images.shape[2:], bool)
    thresholds = tail_thresholds(scores[~fitted], 1)
    return [Candidate(score, scores, thresholds, everywhere, testable=~fitted)]


def _log_density(density: LatentDensity, latents: np.ndarray) -> np.ndarray:
    """The copula's density, times Gaussian margins: those stay finite far from the data."""
    known = np.sort(density.latents, axis=0)
    ranks = np.column_stack(
        [np.searchsorted(*pair) for pair in zip(known.T, latents.T, strict=True)]
    )
    margins = stats.norm.logpdf(latents, known.mean(axis=0), known.std(axis=0)).sum(axis=1)
    return density.copula.logpdf((ranks + 0.5) / (len(known) + 1)) + margins
