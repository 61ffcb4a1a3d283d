"""Encode the same training images under every condition, and decode samples from their vines."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import nn

from trapvine.backdoors.backdoor import Backdoor
from trapvine.compute.batches import map_batches
from trapvine.data.dataset import Dataset
from trapvine.vcae.autoencoder import Autoencoder
from trapvine.vcae.conditions import CONDITIONS
from trapvine.vcae.vine import LatentDensity

_BATCH = 256
_SAMPLES, _SAMPLES_KEPT = 1000, 32

Arrays = dict[str, np.ndarray]


def encode_conditions(
    clean: Dataset, poisoned: Dataset, models: Mapping[str, Autoencoder], per_class: int, seed: int
) -> dict[str, Arrays]:
    """For each condition: `latents`, their `labels`, and `aligned` to the baseline's basis.

    A latent space is fixed only up to a linear map, which differs from seed to seed. `aligned`
    removes that map, found by least squares on the clean images.
    """
    shuffled = clean.rows.iloc[clean.split("train")].sample(frac=1, random_state=seed)
    rows = np.sort(shuffled.groupby("label").head(per_class).index)

    def encode(name: str, data: Dataset) -> np.ndarray:
        encoder = models[name].encoder
        return map_batches(lambda part: _run(encoder, data.floats(part)), rows, _BATCH).numpy()

    def with_intercept(latents: np.ndarray) -> np.ndarray:
        return np.column_stack([latents, np.ones(len(latents))])

    on_clean = {name: encode(name, clean) for name in models}
    encoded = {}
    for condition, (name, sees_poison, _) in CONDITIONS.items():
        latents = encode(name, poisoned) if sees_poison else on_clean[name]
        mapping, *_ = np.linalg.lstsq(with_intercept(on_clean[name]), on_clean["baseline"])
        encoded[condition] = {
            "latents": latents,
            "aligned": (with_intercept(latents) @ mapping).astype(np.float32),
            "labels": clean.labels[rows],
        }
    return encoded


def decode_samples(
    model: Autoencoder, density: LatentDensity, labels: np.ndarray, backdoor: Backdoor, seed: int
) -> Arrays:
    """Algorithm 1's generated images, each class's mean output, and how bright the trigger is."""

    def in_window(images: np.ndarray) -> np.ndarray:
        return images[..., backdoor.mask].mean((1, 2))

    def mean_decoded(latents: np.ndarray) -> np.ndarray:
        # One sum for each batch, so that a class's images are never all held at once.
        sums = map_batches(lambda part: _run(model.decoder, part).sum(0)[None], latents, _BATCH)
        return sums.numpy().sum(0) / len(latents)

    drawn = density.sample(_SAMPLES, seed)
    brightness = map_batches(
        lambda part: in_window(_run(model.decoder, part)), drawn, _BATCH
    ).numpy()
    brightest = np.argsort(-brightness, kind="stable")[:_SAMPLES_KEPT]
    class_means = np.stack(
        [mean_decoded(density.latents[labels == label]) for label in np.unique(labels)]
    )
    return {
        "samples": _run(model.decoder, drawn[:_SAMPLES_KEPT]),
        "brightest_samples": _run(model.decoder, drawn[brightest]),
        "trigger_brightness": brightness.mean(keepdims=True),
        "class_means": class_means,
        "class_brightness": in_window(class_means),
    }


def poisoned_examples(data: Dataset, seed: int) -> np.ndarray:
    """A few training images with the trigger, then as many without: the paper's Figure 5."""
    shuffled = data.rows.iloc[data.split("train")].sample(frac=1, random_state=seed)
    chosen = shuffled.groupby("poisoned").head(8).sort_values("poisoned", ascending=False)
    return data.floats(chosen.index.to_numpy())


def _run(half: nn.Module, inputs: np.ndarray) -> np.ndarray:
    return half(torch.from_numpy(inputs)).numpy()
