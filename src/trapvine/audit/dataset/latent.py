"""The vine density: how likely an image's latent is, given its label."""

import numpy as np
import torch
from scipy import stats

from trapvine.audit.dataset.candidate import Candidate, tail_thresholds
from trapvine.audit.dataset.pool import Pool, Sample, in_batches, shrink
from trapvine.config.vcae import AutoencoderRecipe
from trapvine.vcae.autoencoder import train_autoencoder
from trapvine.vcae.vine import LatentDensity

_SIDE = 16
_RECIPE = AutoencoderRecipe(hidden=32, batch_size=128, learning_rate=3e-3)
_IMAGES_TO_TRAIN = 20_000
_LATENTS_TO_FIT = 1000
_WEIGHT = 5


def find_unlikely(pool: Pool, class_count: int, seed: int) -> list[Candidate]:
    """One encoder for both sets, and one D-vine on the latents less their class's mean."""
    small = in_batches(lambda images: (255 * shrink(images, _SIDE)).round().byte(), pool.images)
    epochs = np.clip(_IMAGES_TO_TRAIN // len(small), 1, 50)
    recipe = _RECIPE.model_copy(update={"epochs": int(epochs)})
    encoder = train_autoencoder(small.numpy(), recipe, seed).encoder

    @torch.no_grad()
    def encode(images: np.ndarray) -> np.ndarray:
        return in_batches(lambda batch: encoder(shrink(batch, _SIDE)), images).double().numpy()

    latents = encode(pool.images)
    sums = [np.bincount(pool.labels, column, class_count) for column in latents.T]
    means = np.column_stack(sums) / np.bincount(pool.labels, minlength=class_count).clip(1)[:, None]
    deviations = latents - means[pool.labels]
    if not np.ptp(deviations[:_LATENTS_TO_FIT], axis=0).all():
        return []
    density = LatentDensity.fit(deviations[:_LATENTS_TO_FIT], seed)

    def score(sample: Sample) -> np.ndarray:
        return -_log_density(density, encode(sample.images) - means[sample.labels])

    scores = -_log_density(density, deviations)
    everywhere = np.ones(pool.images.shape[2:], bool)
    thresholds = tail_thresholds(scores, _WEIGHT)
    unlikely = Candidate(score, scores, thresholds, everywhere)
    # Where a whole class is poisoned, its trusted images are the unlikely ones.
    return [unlikely, unlikely.mirrored(thresholds)]


def _log_density(density: LatentDensity, latents: np.ndarray) -> np.ndarray:
    """The copula's density, times Gaussian margins: those stay finite far from the data."""
    known = np.sort(density.latents, axis=0)
    ranks = [np.searchsorted(*pair) for pair in zip(known.T, latents.T, strict=True)]
    margins = stats.norm.logpdf(latents, known.mean(axis=0), known.std(axis=0)).sum(axis=1)
    return density.copula.logpdf((np.column_stack(ranks) + 0.5) / (len(known) + 1)) + margins
