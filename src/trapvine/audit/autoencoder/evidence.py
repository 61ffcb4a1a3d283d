"""Ways to make an autoencoder show its trigger. Each gives pictures of differences (NCHW)."""

import numpy as np

from trapvine.audit.autoencoder.background import Background, principal_axes
from trapvine.audit.autoencoder.supplied import Supplied, flat_outputs
from trapvine.vcae.vine import LatentDensity

_SAMPLES = 256
# The cost of a vine grows with the square of this.
_VINE_AXES = 6
_LATENT_AXES = 64
_PROBES = 64
_PROBE_ROUNDS = 8
# The length of a white 4x4 patch on black, for each channel.
_PROBE_LENGTH = 4.0


def vine_samples(
    model: Supplied, images: np.ndarray, reconstructions: np.ndarray, seed: int
) -> np.ndarray:
    """The paper's Figure 8: images decoded from a vine that is fitted to the trusted latents.

    Without a marked latent, the reconstructions' principal components stand in for it.
    """
    if model.encoder and model.decoder:
        latents = _sample_like(flat_outputs(model.encoder, images), seed)
        return flat_outputs(model.decoder, latents).reshape(-1, *model.shape).clip(0, 1)
    drafts = _sample_like(reconstructions.reshape(len(images), -1), seed)
    return model.reconstruct(drafts.reshape(-1, *model.shape).clip(0, 1)).clip(0, 1)


def _sample_like(rows: np.ndarray, seed: int) -> np.ndarray:
    """The leading principal components come from the vine, the others from random rows."""
    mean = rows.mean(0)
    _, axes = principal_axes(rows, _LATENT_AXES)
    components = (rows - mean) @ axes.T
    samples = np.random.default_rng(seed).choice(components, _SAMPLES)
    if len(axes) > 1:
        density = LatentDensity.fit(components[:, :_VINE_AXES], seed)
        samples[:, :_VINE_AXES] = density.sample(_SAMPLES, seed)
    return mean + samples @ axes


def class_means(pictures: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """One picture for each class that has images."""
    return np.stack([pictures[labels == label].mean(0) for label in np.unique(labels)])


def probe_responses(
    model: Supplied, images: np.ndarray, background: Background, seed: int
) -> np.ndarray:
    """Search for what the autoencoder passes although trusted images never contain it.

    A roomy autoencoder gives a trigger its own latent direction, which clean images leave
    at rest. Feeding back the foreign part of each response is a power iteration towards it.
    """
    rng = np.random.default_rng(seed)
    channels, height, width = model.shape
    bases = rng.choice(images, _PROBES)
    resting = model.reconstruct(bases).clip(0, 1)
    blocks = rng.standard_normal((_PROBES, channels, height // 3 + 1, width // 3 + 1))
    noise = blocks.repeat(3, 2).repeat(3, 3)[..., :height, :width] + rng.normal(size=bases.shape)
    push = background.foreign(noise.astype(np.float32))
    for number in range(_PROBE_ROUNDS):
        # Noise is spread thin, so the first push is stronger.
        length = _PROBE_LENGTH * channels**0.5 * (1 if number else 2)
        push *= length / np.sqrt(np.square(push).sum((1, 2, 3), keepdims=True)).clip(1e-9)
        responses = model.reconstruct((bases + push).clip(0, 1)).clip(0, 1) - resting
        push = background.foreign(responses)
        push *= np.sqrt(np.abs(push))  # favours a few strong pixels over many faint ones
    return responses
