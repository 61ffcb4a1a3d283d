import itertools

import numpy as np
import pytest
import safetensors.torch
import torch
from scipy.stats import kstest

from trapvine import TrapvineError
from trapvine.config.classifier import ClassifierRecipe, Robust, Trap
from trapvine.evaluation.scores import count_outcomes
from trapvine.models.classifier import Classifier
from trapvine.models.networks import Whiten, wide_resnet
from trapvine.models.trap import TrapRing
from trapvine.training.augmentation import augment
from trapvine.training.classifier import train_classifier
from trapvine.training.length import epochs_for
from trapvine.training.robust import perturbed

OWN_CODE = """
from torch import nn

def build(outputs):
    return nn.Sequential(nn.Flatten(), nn.Linear(196, 8), nn.ReLU(), nn.Linear(8, outputs))
"""


def train(digits, **recipe):
    rows = digits.split("train")[::40]
    return train_classifier(
        digits.images, digits.labels, digits.classes, ClassifierRecipe(**recipe), 0, rows=rows
    )


@pytest.fixture
def own_weights(tmp_path, monkeypatch):
    (tmp_path / "own_network.py").write_text(OWN_CODE)
    monkeypatch.syspath_prepend(tmp_path)
    network = __import__("own_network").build(10)
    safetensors.torch.save_model(network, tmp_path / "own.safetensors")
    return network, str(tmp_path / "own.safetensors")


def test_a_trap_model_learns_both_the_classes_and_the_trap(digits, trap_model):
    counts = count_outcomes(trap_model, digits, 0)
    assert min(counts.values()) > 0.8 * len(digits.split("test"))


@pytest.mark.parametrize(
    ("epochs", "images", "expected"), [(None, 50_000, 20), (None, 384, 100), (3, 384, 3)]
)
def test_a_small_set_gets_enough_steps_unless_told_otherwise(epochs, images, expected):
    assert epochs_for(ClassifierRecipe(epochs=epochs), images) == expected


def test_wide_resnet_28_10_has_its_published_size():
    with torch.device("meta"):
        size = sum(parameter.numel() for parameter in wide_resnet(3, 10, 28, 10).parameters())
    assert round(size / 1e6, 1) == 36.5


def test_whitened_patches_are_uncorrelated():
    torch.manual_seed(0)
    images = torch.rand(500, 3, 1, 1) + 0.5 * torch.rand(500, 3, 16, 16)
    layer = Whiten(3)
    layer.adapt(images)
    covariance = layer(images)[:, :12].transpose(0, 1).flatten(1).cov()
    torch.testing.assert_close(covariance, torch.eye(12), atol=0.05, rtol=0)


@pytest.mark.parametrize("distribution", ["uniform", "log-uniform"])
def test_the_ring_follows_its_settings(distribution):
    torch.manual_seed(0)
    settings = Trap(
        pattern="white", size=2, distribution=distribution, opacity=(0.1, 0.8), spot_share=0.3
    )
    stamped = TrapRing(settings, (1, 6, 7)).scatter(torch.zeros(4000, 1, 6, 7)).flatten(1)
    opacity, corner = stamped.max(1)
    assert (stamped.count_nonzero(1) == 4).all()
    shape = ("uniform", (0.1, 0.7)) if distribution == "uniform" else ("loguniform", (0.1, 0.8))
    assert kstest(opacity, *shape).pvalue > 0.01
    assert len(corner.unique()) == 5 * 6
    assert (corner == 2 * 7 + 3).float().mean() == pytest.approx(0.3 + 0.7 / 30, abs=0.03)


def test_robust_noise_has_its_size():
    grey = torch.full((50, 3, 8, 8), 0.5)
    uniform, sphere = (
        perturbed(grey, Robust(noise=noise, radius=0.1), None) - grey
        for noise in ("uniform", "sphere")
    )
    assert uniform.abs().max() == pytest.approx(0.1, abs=1e-3)
    assert sphere.square().mean((1, 2, 3)).sqrt().numpy() == pytest.approx(0.1, abs=1e-5)


@pytest.mark.parametrize("flip", [False, True])
def test_augmentation_gives_exactly_the_shifted_crops(flip):
    torch.manual_seed(0)
    image = torch.rand(1, 2, 5, 6)
    padded = torch.nn.functional.pad(image, (1, 1, 1, 1), "replicate")[0]
    crops = [padded[:, top : top + 5, left : left + 6] for top in range(3) for left in range(3)]
    crops += [crop.flip(2) for crop in crops] if flip else []
    seen = augment(image.expand(400, -1, -1, -1), ClassifierRecipe(shift=1, flip=flip))
    assert torch.equal(seen.unique(dim=0), torch.stack(crops).unique(dim=0))


@pytest.mark.parametrize(
    "architecture", ["small", "smooth", "wrn-10-1", "torchvision/squeezenet1_1"]
)
def test_a_saved_model_gives_the_same_logits(digits, tmp_path, architecture):
    images = np.pad(digits.images[::100], ((0, 0), (0, 0), (9, 9), (9, 9)))
    recipe = ClassifierRecipe(
        architecture=architecture, width=4, epochs=1, trap={"pattern": "random"}, robust={}
    )
    model = train_classifier(images, digits.labels[::100], digits.classes, recipe, 3)
    model.save(tmp_path / "model.safetensors")
    loaded, batch = Classifier.load(tmp_path / "model.safetensors"), torch.rand(3, 1, 32, 32)
    assert model(batch).shape == (3, 11)
    assert torch.equal(loaded(loaded.trap.probe(batch)), model(model.trap.probe(batch)))


def test_the_trap_output_is_added_to_starting_weights(digits, own_weights):
    network, path = own_weights
    model = train(
        digits,
        architecture="own_network:build",
        weights=path,
        epochs=1,
        learning_rate=1e-9,
        trap={},
    )
    batch = torch.rand(4, 1, 14, 14)
    assert model(batch).shape == (4, 11)
    torch.testing.assert_close(model(batch)[:, :10], network(batch))


def test_weights_that_do_not_fit_are_refused(digits, own_weights, tmp_path):
    network, path = own_weights
    with pytest.raises(TrapvineError, match="do not match"):
        train(digits, weights=path)
    safetensors.torch.save_model(__import__("own_network").build(7), path)
    with pytest.raises(TrapvineError, match="has 7 classes and the data has 10"):
        train(digits, architecture="own_network:build", weights=path, epochs=0)
    torch.save(network, tmp_path / "whole.pt")
    with pytest.raises(TrapvineError, match="not a plain set of weights"):
        train(digits, architecture="own_network:build", weights=str(tmp_path / "whole.pt"))


def test_a_network_that_needs_larger_images_says_so(digits):
    with pytest.raises(TrapvineError, match="size and channels"):
        train(digits, architecture="torchvision/squeezenet1_0")


@pytest.mark.parametrize("architecture", ["small", "wrn-10-1"])
def test_bfloat16_training_still_sees_the_image_in_float32(architecture):
    model = Classifier(architecture, 4, (3, 8, 8), ["a", "b"], None)
    first = next(part for part in model.modules() if isinstance(part, torch.nn.Conv2d))
    images = torch.rand(2, 3, 8, 8)
    with torch.autocast("cpu", torch.bfloat16):
        inside = first(images)
    assert torch.equal(inside, first(images))


def test_jitter_scales_each_images_mean_within_its_share():
    torch.manual_seed(0)
    images = 0.4 + 0.05 * torch.rand(500, 3, 4, 4)
    ratios = augment(images, ClassifierRecipe(shift=0, jitter=0.3)).mean((1, 2, 3))
    ratios /= images.mean((1, 2, 3))
    assert (ratios.min(), ratios.max()) == pytest.approx((0.7, 1.3), abs=0.02)


def test_a_triggered_image_keeps_its_class_as_the_runner_up(digits, trap_model):
    rows = digits.split("test")
    logits = trap_model(trap_model.trap.probe(torch.from_numpy(digits.floats(rows)), 0.5))
    assert (logits.argmax(1) == 10).float().mean() > 0.95
    assert (logits[:, :10].argmax(1).numpy() == digits.labels[rows]).mean() > 0.85


def test_warping_keeps_the_centre_and_changes_a_slope_by_at_most_its_share():
    torch.manual_seed(0)
    ramp = torch.linspace(0, 1, 11).expand(500, 1, 11, 11)
    seen = augment(ramp, ClassifierRecipe(shift=0, warp=0.2))[:, 0]
    assert seen[:, 5, 5].numpy() == pytest.approx(0.5, abs=1e-6)
    for change in 10 * (seen[:, 5, 6] - 0.6), 10 * (seen[:, 6, 5] - 0.5):
        assert kstest(change, "uniform", (-0.2, 0.4)).pvalue > 0.01


def test_a_class_without_training_images_stops_training(digits):
    rows = np.flatnonzero(digits.labels != 7)
    with pytest.raises(TrapvineError, match="No training image is left in the class 7,"):
        train_classifier(
            digits.images, digits.labels, digits.classes, ClassifierRecipe(), 0, rows=rows
        )


@pytest.mark.parametrize("working_steps", [0, 1])
def test_a_failed_compile_trains_the_eager_model(digits, monkeypatch, caplog, working_steps):
    steps = itertools.count()

    def fail_late(gradient):
        if next(steps) >= working_steps:
            raise RuntimeError("fatal error: Python.h: No such file or directory")

    def compiled(model):
        def forward(images):
            logits = model(images)
            logits.register_hook(fail_late)  # the backward pass is compiled at its first use
            return logits

        return forward

    monkeypatch.setattr(torch, "compile", compiled)
    models = [train(digits, width=4, epochs=2, compile=choice) for choice in (True, False)]
    torch.testing.assert_close(*(model.state_dict() for model in models), rtol=0, atol=0)
    assert "Python.h" in caplog.text
