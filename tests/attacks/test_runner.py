import numpy as np
import pytest
import torch

from trapvine import TrapvineError
from trapvine.attacks.interface import Victim
from trapvine.attacks.query_log import QueryLog
from trapvine.attacks.runner import Runner
from trapvine.config.cells import Cell
from trapvine.config.entries import AttackEntry
from trapvine.config.registry import ATTACKS
from trapvine.detectors.detector import Detector
from trapvine.evaluation.scores import score_attack


def attack(digits, model, name, mode="untargeted", count=32, eps=0.2, entry=None, detector=None):
    cell = Cell(dataset="digits", model="tmm", seed=0, attack=name, mode=mode, eps=eps)
    return Runner(cell, entry or ATTACKS[name], model, detector).run(digits, 0, count)


@pytest.mark.parametrize("mode", ["untargeted", "targeted"])
def test_fgsm_is_one_signed_step(digits, trap_model, mode):
    result = attack(digits, trap_model, "fgsm", mode)
    images = torch.from_numpy(digits.floats(result["row"])).requires_grad_()
    labels, sign = (
        (digits.labels[result["row"]], 1) if mode == "untargeted" else (result["target"], -1)
    )
    torch.nn.functional.cross_entropy(trap_model(images), torch.from_numpy(labels)).backward()
    expected = (images + sign * 0.2 * images.grad.sign()).clamp(0, 1).detach()
    assert result["images"] == pytest.approx(expected.numpy(), abs=1e-6)
    assert (result["queries"] == 1).all()
    assert not trap_model.training


def test_targets_are_wrong_real_classes_and_images_are_a_fair_sample(digits, trap_model):
    result = attack(digits, trap_model, "fgsm", "targeted", count=10_000)
    assert sorted(result["row"]) == digits.split("test").tolist()
    assert set(result["target"]) == set(range(10))
    assert (result["target"] != digits.labels[result["row"]]).all()
    assert len(set(digits.labels[result["row"][:40]])) > 7


def test_the_trap_catches_pgd_but_not_an_attack_that_knows_it(digits, tmm_o):
    def undetected(result):
        scores = score_attack([tmm_o], result)
        return ((scores["prediction"] != digits.labels[result["row"]]) & ~scores["flagged"]).mean()

    pgd = attack(digits, tmm_o.model, "pgd")
    assert (pgd["queries"] == 50).all()
    assert undetected(pgd) < 0.1
    assert (
        undetected(attack(digits, tmm_o.model, "margin", count=16, eps=0.3, detector=tmm_o)) > 0.7
    )


def test_each_query_counts_for_its_own_image(trap_model):
    torch.manual_seed(0)
    victim, first, second = (
        Victim(trap_model, observer=(log := QueryLog(trap_model, 3))),
        torch.rand(3, 1, 14, 14),
        torch.zeros(2, 1, 14, 14),
    )
    logits = torch.cat([victim(first), victim(second, torch.tensor([2, 2]))])
    entropy = torch.distributions.Categorical(logits=logits).entropy()
    assert log.queries.tolist() == [1, 1, 3]
    torch.testing.assert_close(
        log.peaks["entropy"].amax(1), torch.stack([entropy[0], entropy[1], entropy[2:].max()])
    )
    with pytest.raises(ValueError, match="pass `rows`"):
        victim(second)


def visits_the_trap(victim, task):
    victim(victim.model.trap.probe(task.images[:4], 0.99), torch.arange(4))
    return task.images


def test_a_live_detector_sees_queries_and_an_offline_one_does_not(digits, trap_model, monkeypatch):
    monkeypatch.setattr("trapvine.attacks.runner.resolve", lambda _: visits_the_trap)
    result = attack(digits, trap_model, "fgsm")
    detector = type("Live", (Detector,), {"live": True})(
        "tmm-l", AttackEntry(code="a:b"), trap_model
    )
    flags = score_attack([detector], result).groupby("threat_model")["flagged"].apply(np.array)
    assert not flags["offline"][:4].all()
    assert (flags["live"] == flags["offline"] | (np.arange(32) < 4)).all()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda images: images * torch.nan, "NaN"),
        (lambda images: images - 0.01, r"outside \[0, 1\]"),
        (lambda images: images.add_(0.3).clamp_(0, 1), "outside eps 0.2"),
        (lambda images: images[:1], "shape"),
    ],
)
def test_a_bad_result_is_refused(digits, trap_model, monkeypatch, spoil, message):
    monkeypatch.setattr(
        "trapvine.attacks.runner.resolve", lambda _: lambda _, task: spoil(task.images)
    )
    with pytest.raises(TrapvineError, match=message):
        attack(digits, trap_model, "fgsm")
