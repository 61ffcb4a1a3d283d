import numpy as np
import onnxruntime
import pytest
import torch

from trapvine import TrapvineError
from trapvine.config.classifier import Trap
from trapvine.config.registry import DETECTORS
from trapvine.detectors.detector import Detector, make_detector
from trapvine.evaluation.onnx_export import to_onnx
from trapvine.models.classifier import Classifier
from trapvine.models.signals import log_entropy


def untrained(architecture, shape, trap=None):
    torch.manual_seed(0)
    return Classifier(architecture, 4, shape, list("abc"), trap).eval().requires_grad_(False)


@pytest.mark.parametrize(
    ("name", "architecture", "trap"),
    [
        ("hardened", "smooth", Trap()),  # its last maps are 3x5, which 2x2 cells do not divide
        ("tmm-o", "small", Trap()),
        ("tmm-la", "wrn-10-1", Trap()),
        ("confidence", "torchvision/squeezenet1_1", None),
        ("none", "small", None),
    ],
)
def test_the_graph_gives_the_guards_logits_and_margins(name, architecture, trap):
    model = untrained(architecture, (3, 20, 36), trap)
    detector = make_detector(name, DETECTORS[name], model)
    if name == "hardened":
        detector.thresholds["tie"] = -0.5
        detector.class_thresholds["tie"] = torch.tensor([-0.5, -0.25, -0.75])
    session = onnxruntime.InferenceSession(to_onnx(detector, torch.rand(4, *model.shape))[0])
    for count in 1, 7, 200:
        images = torch.rand(count, *model.shape)
        logits, margin = session.run(["logits", "margin"], {"images": images.numpy()})
        np.testing.assert_allclose(logits, model(images), atol=1e-4)
        np.testing.assert_allclose(margin, detector.judge(images)["score"], atol=1e-4)


class Entropy(Detector):
    def signals(self, images):
        gaps = 30 * images.mean((1, 2, 3))
        return self.model(images), {"entropy": log_entropy(torch.stack([gaps, 0 * gaps], 1))}


def test_the_entropy_of_a_confident_answer_survives_the_export():
    detector = Entropy("own", DETECTORS["none"], untrained("small", (1, 12, 12)))
    images = torch.linspace(0, 1, 100).view(-1, 1, 1, 1).repeat(1, 1, 12, 12)
    assert to_onnx(detector, images)[1] < 1e-5


class Random(Detector):
    def signals(self, images):
        return self.model(images), {"luck": torch.rand_like(images[:, 0, 0, 0])}


class Branching(Detector):
    def signals(self, images):
        means = images.mean((1, 2, 3))
        return self.model(images), {"bright": means if means.max() > 0.25 else -means}


class UsesGradients(Detector):
    def signals(self, images):
        with torch.enable_grad():
            images = images.clone().requires_grad_()
            (gradient,) = torch.autograd.grad(self.model(images).square().sum(), images)
        return self.model(images), {"slope": gradient.abs().sum((1, 2, 3))}


@pytest.mark.parametrize("kind", [Random, Branching, UsesGradients])
def test_a_graph_that_would_differ_from_its_guard_is_refused(kind):
    detector = kind("own", DETECTORS["none"], untrained("small", (1, 12, 12)))
    with pytest.raises(TrapvineError, match=r"differs|cannot be traced"):
        to_onnx(detector, 0.1 * torch.rand(4, 1, 12, 12))
