import pytest
from attack_support import attack, correct_digits, lengths, wins

from trapvine.attacks.interface import CLEARANCE, Task
from trapvine.attacks.low_precision import LowPrecisionVictim, low_precision_copy
from trapvine.attacks.search import Search
from trapvine.config.registry import DETECTORS
from trapvine.detectors.detector import make_detector
from trapvine.models.inference import folded


@pytest.fixture
def fast(trap_model, monkeypatch):
    monkeypatch.setattr("trapvine.attacks.low_precision.has_bfloat16", lambda _: True)
    return low_precision_copy(folded(trap_model))


@pytest.mark.parametrize(
    ("name", "options"),
    [("pgd", {"eps": 0.1, "steps": 10}), ("cw", {"searches": 1}), ("deepfool", {})],
)
def test_a_search_is_as_strong_as_in_float32(digits, trap_model, fast, name, options):
    images, labels, _ = correct_digits(digits, trap_model, 16)
    low, exact = (
        attack(name, trap_model, images, labels, victim=victim, **options)
        for victim in (LowPrecisionVictim(fast, Task(images, labels, None, 1), trap_model), None)
    )
    assert not low.equal(exact)
    assert wins(trap_model, low, labels).sum() >= wins(trap_model, exact, labels).sum() > 12
    assert lengths(low, images).mean() < 1.05 * lengths(exact, images).mean()


def test_a_success_counts_only_if_float32_agrees(digits, trap_model, fast):
    images, labels, _ = correct_digits(digits, trap_model, 64)
    ties = attack("deepfool", trap_model, images, labels, overshoot=0.0)
    detector = make_detector("hardened", DETECTORS["hardened"], trap_model)
    detector.thresholds = {"trap": 100, "tie": 100}
    task = Task(images, labels, None, 1.0)
    tried = images.lerp(ties, 0.995)
    answer = Search(LowPrecisionVictim(fast, task, trap_model, detector), task).ask(
        tried.requires_grad_()
    )
    failed = task.logit_margin(detector.model(tried)) < 0
    assert (failed & (task.logit_margin(fast(tried)) > CLEARANCE)).any()
    assert answer.going[failed].all()
    assert not answer.going.all()
