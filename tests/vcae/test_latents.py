import copy

import numpy as np
import pytest
import torch

from trapvine import TrapvineError
from trapvine.config.vcae import AutoencoderRecipe
from trapvine.vcae.autoencoder import Autoencoder, train_autoencoder
from trapvine.vcae.latents import encode_conditions
from trapvine.vcae.measures import measure
from trapvine.vcae.vine import LatentDensity

COVARIANCE = np.array([[4, 1.2, 0], [1.2, 1, -0.2], [0, -0.2, 0.25]])


@pytest.fixture(scope="module")
def gaussian():
    latents = np.random.default_rng(0).multivariate_normal([5, 0, -1], COVARIANCE, 4000)
    return LatentDensity.fit(latents, 0)


def test_samples_have_the_moments_of_the_latents(gaussian):
    samples = gaussian.sample(20_000, 0)
    assert samples.mean(0) == pytest.approx([5, 0, -1], abs=0.1)
    assert np.cov(samples.T) == pytest.approx(COVARIANCE, abs=0.2)


@pytest.mark.parametrize("points", [40, None])
def test_entropy_and_total_correlation_of_a_gaussian(gaussian, points):
    vine = gaussian.copula
    measures, marginals = measure(gaussian.latents, vine, vine, vine, points, 64, 0)
    entropy = np.linalg.slogdet(2 * np.pi * np.e * COVARIANCE)[1] / 2
    shared = np.log(np.diag(COVARIANCE).prod() / np.linalg.det(COVARIANCE)) / 2
    assert measures["entropy"] == pytest.approx(entropy, abs=0.06)
    assert measures["total_correlation"] == pytest.approx(shared, abs=0.05)
    assert measures["kl"] == 0
    assert marginals["0-1"][0, 0] > 3 > 0.3 > marginals["0-1"][0, -1]


def test_a_constant_dimension_is_named():
    with pytest.raises(TrapvineError, match=r"\[1\] are constant"):
        LatentDensity.fit(np.column_stack([np.arange(50.0), np.ones(50)]), 0)


def test_alignment_undoes_a_change_of_basis(digits):
    baseline = Autoencoder("linear", digits.shape, 16, 3).requires_grad_(False)
    rotated = copy.deepcopy(baseline)
    rotated.encoder[-1].weight.copy_(
        torch.tensor([[0, 2.0, 1], [1, 0, 0], [0, 0, -3]]) @ baseline.encoder[-1].weight
    )
    models = {"baseline": baseline, "control": rotated, "backdoor": baseline}
    encoded = encode_conditions(digits, digits, models, 20, 0)
    assert np.bincount(encoded["control"]["labels"]).tolist() == [20] * 10
    assert encoded["control"]["latents"] != pytest.approx(encoded["baseline"]["latents"], abs=1e-2)
    assert encoded["control"]["aligned"] == pytest.approx(encoded["baseline"]["latents"], abs=1e-4)


@pytest.mark.parametrize("architecture", ["linear", "mlp", "conv"])
def test_an_autoencoder_beats_the_mean_image_and_reloads(digits, architecture, tmp_path):
    images = np.array(digits.images[::3, :, :, 1:])  # not square, and no multiple of four
    recipe = AutoencoderRecipe(
        architecture=architecture, hidden=32, epochs=12, batch_size=32, learning_rate=3e-3
    )
    train_autoencoder(images, recipe, 0).save(tmp_path / "model.safetensors")
    floats = torch.from_numpy(images) / 255
    error = (Autoencoder.load(tmp_path / "model.safetensors")(floats) - floats).square().mean()
    assert error < 0.85 * floats.var(0).mean()


def test_a_linear_autoencoder_that_diverges_is_an_error(digits):
    with pytest.raises(TrapvineError, match="Lower learning_rate"):
        train_autoencoder(digits.images, AutoencoderRecipe(epochs=3, learning_rate=2000), 0)
