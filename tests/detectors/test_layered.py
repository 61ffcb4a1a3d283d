import dataclasses

import numpy as np
import pytest
import torch
from attack_support import attack, correct_digits
from layered_support import fitted
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from trapvine import TrapvineError
from trapvine.detectors import fitting
from trapvine.detectors.detector import load_detector
from trapvine.detectors.lid import Lid


@pytest.fixture(scope="module", params=["mahalanobis", "lid"])
def detector(request, digits, trap_model):
    return fitted(request.param, trap_model, digits, attack="pgd")


def test_its_own_filter_catches_the_attack_it_was_fitted_on(digits, detector):
    images, labels, _ = correct_digits(digits, detector.model, 32)
    judged = detector.judge(attack("pgd", detector.model, images, labels, eps=0.2))
    assert (judged[f"margin_{detector.name}"] > 0).float().mean() > 0.8


def test_a_score_is_differentiable_and_its_own(digits, detector):
    images = correct_digits(digits, detector.model, 8)[0].requires_grad_()
    together = detector.signals(images)[1][detector.name]
    (gradient,) = torch.autograd.grad(together[0], images)
    assert gradient[0].any()
    assert not gradient[1:].any()
    alone = [detector.signals(image[None])[1][detector.name].item() for image in images]
    assert together.tolist() == pytest.approx(alone, abs=1e-2)


def test_it_reloads_with_what_it_was_fitted_on(digits, detector, tmp_path):
    detector.save(tmp_path / "detector.safetensors")
    loaded = load_detector(tmp_path / "detector.safetensors", detector.model)
    images = correct_digits(digits, detector.model, 8)[0]
    assert torch.allclose(loaded.judge(images)["score"], detector.judge(images)["score"], atol=1e-4)
    assert (loaded.options["attack"], loaded.options["eps"]) == ("pgd", 0.2)


def test_only_training_images_shape_it(digits, trap_model):
    others = (digits.rows["split"] != "train").to_numpy()[:, None, None, None]
    changed = dataclasses.replace(
        digits, images=np.where(others, 255 - digits.images, digits.images)
    )
    one, other = (fitted("lid", trap_model, data).state for data in (digits, changed))
    assert all(one[name].equal(other[name]) for name in one)


def test_near_duplicates_stay_in_one_part(digits):
    data = dataclasses.replace(digits, rows=digits.rows.assign(group=digits.rows.index // 7))
    references, sources = fitting.disjoint_parts(data, 0)
    assert sorted([*references, *sources]) == data.split("train").tolist()
    assert len(sources) > 100
    assert not set(data.groups[references]) & set(data.groups[sources])


def test_the_setting_that_separates_best_is_chosen(digits, trap_model, monkeypatch):
    real = Lid.layer_scores

    def noise_but_for_40(self, images, settings):
        logits, scores = real(self, images, settings)
        return logits, scores.where(torch.tensor(settings)[:, None] == 40, torch.rand_like(scores))

    monkeypatch.setattr(Lid, "layer_scores", noise_but_for_40)
    assert fitted("lid", trap_model, digits).state["setting"] == 40


def test_the_stored_weights_include_the_scaling():
    rng = np.random.default_rng(0)
    attacked = rng.random(200) < 0.3
    scores = (rng.normal(size=(200, 3)) + attacked[:, None]) * [1, 1e3, 1e-3] + 50
    weights, bias = fitting.regress(scores, attacked)
    peer = make_pipeline(StandardScaler(), LogisticRegression(C=100)).fit(scores, attacked)
    assert scores @ weights + bias == pytest.approx(peer.decision_function(scores), abs=1e-6)


def test_it_can_be_fitted_on_an_attack_with_no_budget(digits, trap_model):
    assert fitted("lid", trap_model, digits, attack="deepfool", examples=20).options["eps"] == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"attack": "margin"}, "Choose from: pgd, fgsm"),
        ({"eps": 4}, "such as 4/255"),
        ({"eps": 1e-9}, "raise eps"),
        ({"examples": 2}, "at most 2"),
    ],
)
def test_bad_options_name_the_fix(digits, trap_model, options, message):
    with pytest.raises(TrapvineError, match=message):
        fitted("lid", trap_model, digits, **options)
