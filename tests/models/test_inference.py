import pytest
import torch
from attack_support import attack, correct_digits, lengths, wins
from torch import nn

from trapvine.attacks.interface import CLEARANCE, Task, Victim
from trapvine.attacks.search import Search
from trapvine.config.registry import DETECTORS
from trapvine.detectors.detector import make_detector
from trapvine.models.classifier import Classifier
from trapvine.models.inference import folded, halved
from trapvine.models.signals import entropy


def norms(model):
    return [part for part in model.modules() if isinstance(part, nn.BatchNorm2d)]


@pytest.mark.parametrize("lowest_scale", [0.5, -1])
@pytest.mark.parametrize("architecture", ["small", "smooth", "wrn-10-1"])
def test_folding_keeps_the_function(architecture, lowest_scale):
    torch.manual_seed(0)
    model = Classifier(architecture, 8, (3, 16, 16), [*"abc"], None).eval().requires_grad_(False)
    for norm in norms(model):
        norm.weight.uniform_(lowest_scale, 2), norm.running_var.uniform_(0.1, 1)
        norm.bias.normal_(std=0.1), norm.running_mean.normal_(std=0.1)
    images, before = torch.rand(5, 3, 16, 16), len(norms(model))
    torch.testing.assert_close(folded(model)(images), model(images), rtol=1e-4, atol=1e-4)
    assert len(norms(folded(model))) < before == len(norms(model))


@pytest.fixture(autouse=True)
def any_hardware(monkeypatch):
    monkeypatch.setattr("trapvine.models.inference.has_bfloat16", lambda _: True)


def rough_victim(model, count, detector=None):
    return Victim(model, count, detector, rough=halved(folded(model)))


def test_the_peaks_of_rough_queries_are_exact(digits, trap_model):
    images, labels, _ = correct_digits(digits, trap_model, 16)
    ties, victim = attack("deepfool", trap_model, images, labels), rough_victim(trap_model, 17)
    for batch in ties, images:
        assert not victim.estimate(batch, torch.arange(16)).allclose(trap_model(batch))
    highest = entropy(trap_model(ties)).maximum(entropy(trap_model(images)))
    torch.testing.assert_close(victim.peaks["entropy"][:16], highest)
    assert victim.peaks["entropy"][16] == -torch.inf


@pytest.mark.parametrize(
    ("name", "options"),
    [("pgd", {"eps": 0.1, "steps": 10}), ("cw", {"searches": 1}), ("deepfool", {})],
)
def test_a_rough_search_is_as_strong_in_float32(digits, trap_model, name, options):
    images, labels, _ = correct_digits(digits, trap_model, 16)
    rough, exact = (
        attack(name, trap_model, images, labels, victim=victim, **options)
        for victim in (rough_victim(trap_model, 16), None)
    )
    assert not rough.equal(exact)
    assert wins(trap_model, rough, labels).sum() >= wins(trap_model, exact, labels).sum() > 12
    assert lengths(rough, images).mean() < 1.05 * lengths(exact, images).mean()


def test_a_rough_success_counts_only_if_float32_agrees(digits, trap_model):
    images, labels, _ = correct_digits(digits, trap_model, 64)
    ties = attack("deepfool", trap_model, images, labels, overshoot=0.0)
    detector = make_detector("hardened", DETECTORS["hardened"], trap_model)
    detector.thresholds = {"trap": 100, "tie": 100}
    task = Task(images, labels, None, 1.0)
    tried = images.lerp(ties, 0.995)
    answer = Search(rough_victim(trap_model, 64, detector), task).ask(tried)
    failed = task.lead(detector.model(tried)) < 0
    assert (failed & (task.lead(answer.logits) > CLEARANCE)).any()
    assert answer.going[failed].all()
    assert not answer.going.all()
