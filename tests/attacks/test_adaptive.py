"""The adaptive suite. On a linear model, a linear programme says which images can be beaten."""

import numpy as np
import pytest
import torch
from attack_support import attack, boundary_distances, correct_digits, linear_case
from scipy.optimize import linprog

from trapvine.attacks.defence import averaged_if_random, draws_for
from trapvine.attacks.interface import Task, Victim
from trapvine.attacks.query_log import QueryLog
from trapvine.attacks.search import Search
from trapvine.attacks.selective import without
from trapvine.config.registry import ATTACKS, DETECTORS
from trapvine.detectors.detector import Detector, make_detector
from trapvine.detectors.rejection import NearTie
from trapvine.evaluation.scores import score_attack

SUITE = [name for name, entry in ATTACKS.items() if entry.adaptive]
EPS, BAND = 0.007, 0.3


def near_tie(model, kind=NearTie):
    detector = kind("tie", DETECTORS["near-tie"], model)
    detector.thresholds["tie"] = -BAND
    return detector


def best_margins(model, images, labels):
    """The most by which any wrong class can beat all others, within EPS."""
    weight, margins = model.network[1].weight.numpy(), []
    for logits, label in zip(model(images).numpy(), labels, strict=True):
        solved = []
        for target in set(range(len(weight))) - {int(label)}:
            slopes, gaps = (np.delete(each - each[target], target, 0) for each in (weight, logits))
            bounds = [(-EPS, EPS)] * weight.shape[1] + [(None, None)]
            rows = np.column_stack([slopes, np.ones(len(slopes))])
            solved.append(-linprog([0] * weight.shape[1] + [-1], rows, -gaps, bounds=bounds).fun)
        margins.append(max(solved))
    return torch.tensor(margins)


def beaten(name, detector, images, labels, eps=EPS, **options):
    log = QueryLog(detector.model, len(images))
    victim = Victim(detector.model, averaged_if_random(detector), observer=log)
    found = attack(name, detector.model, images, labels, eps=eps, victim=victim, **options)
    assert (found - images).abs().max() <= eps + 1e-6
    judged = detector.judge(found)
    return (judged["prediction"] != labels) & (judged["score"] <= 0), found, log


@pytest.fixture(scope="module")
def linear():
    model, images, labels = linear_case(5, count=60)
    return near_tie(model), images, labels, best_margins(model, images, labels)


@pytest.mark.parametrize(("name", "slack"), [("margin", 0.1), ("selective", 0.1), ("query", 0.5)])
def test_it_crosses_the_flagged_band_wherever_that_can_be_done(linear, name, slack):
    detector, images, labels, margins = linear
    won, _, _ = beaten(name, detector, images, labels)
    assert (margins > BAND + slack).sum() >= 5
    assert won[margins > BAND + slack].all()
    assert (margins < BAND).sum() >= 10
    assert not won[margins < BAND].any()


def test_noise_is_a_control_that_wins_far_less(linear):
    detector, images, labels, margins = linear
    won, found, _ = beaten("random-noise", detector, images, labels)
    assert won.sum() < (margins > BAND).sum() / 4
    assert (found - images).abs().numpy() == pytest.approx(EPS, abs=1e-6)


def test_margin_spends_its_passes_on_the_images_near_the_boundary():
    model, images, labels = linear_case(5, count=200)
    distances, eps = boundary_distances(model, images, labels, norm=1), 0.003
    _, _, log = beaten("margin", Detector("none", DETECTORS["none"], model), images, labels, eps)
    easy, hopeless = distances < 0.5 * eps, distances > 2 * eps
    assert min(easy.sum(), hopeless.sum()) > 10
    assert log.queries[easy].max() <= 10
    assert log.queries[hopeless].max() < 100


@pytest.mark.parametrize("name", [name for name in SUITE if name != "margin"])
def test_an_image_is_left_alone_from_its_first_success(name, monkeypatch):
    model, images, labels = linear_case(5)
    first, ask = {}, Victim.margins

    def watched(victim, tried, rows):
        assert not first.keys() & set(rows.tolist())
        logits, margins = ask(victim, tried, rows)
        won = (logits.argmax(1) != labels[rows]) & (margins["tie"] < -1e-3)
        first.update(zip(rows[won].tolist(), tried[won].detach(), strict=True))
        return logits, margins

    monkeypatch.setattr(Victim, "margins", watched)
    _, found, _ = beaten(name, near_tie(model), images, labels, eps=0.1)
    assert first
    assert all(found[row].equal(image) for row, image in first.items())


def test_the_first_target_is_the_nearest_class():
    model, images, labels = linear_case(9)
    model.network[1].weight[::2] *= 3
    model.network[1].bias[::2] *= 3
    logits, weight = model(images), model.network[1].weight
    labels = logits.argmax(1)
    (targets,) = Search(Victim(model), Task(images, labels, None, EPS)).targets(1)
    gaps = logits[range(12), labels] - logits[range(12), targets]
    distances = gaps / (weight[labels] - weight[targets]).abs().sum(1)
    torch.testing.assert_close(distances, boundary_distances(model, images, labels, norm=1))
    assert (targets != logits.topk(2).indices[:, 1]).any()


def test_an_orthogonal_slope_loses_only_the_others_direction():
    torch.manual_seed(0)
    slopes, others = torch.randn(2, 6, 3, 4, 4)
    slope, other, left = (each.flatten(1) for each in (slopes, others, without(slopes, others)))
    assert (left * other).sum(1).abs().max() < 1e-4
    assert torch.cosine_similarity(slope - left, other).abs().min() > 0.9999


def test_low_frequency_gets_past_the_live_alarm_where_margin_sets_it_off(digits, trap_model):
    images, labels, _ = correct_digits(digits, trap_model, 32)
    detector, unseen = make_detector("tmm-l", DETECTORS["tmm-l"], trap_model), {}
    for name in "margin", "low-frequency":
        won, _, log = beaten(name, detector, images, labels, eps=0.3)
        unseen[name] = (won & (log.peaks["trap"].amax(1) <= 0)).float().mean()
    assert unseen["low-frequency"] > unseen["margin"] + 0.2


class Shaky(NearTie):
    def signals(self, images):
        logits, signals = super().signals(images)
        return logits, {"tie": signals["tie"] + 0.3 * torch.randn(len(images))}


def test_a_lucky_draw_of_a_random_detector_is_not_taken_for_a_success():
    model, images, labels = linear_case(5, count=32)
    detector = near_tie(model, Shaky)
    assert draws_for(near_tie(model)) == 1 < draws_for(detector)
    _, found, _ = beaten("margin", detector, images, labels, eps=0.05)
    assert (model(found).argmax(1) != labels).all()
    assert (detector.judge(found.repeat(50, 1, 1, 1))["score"] <= 0).float().mean() > 0.9


def test_a_random_verdict_is_scored_by_its_chance():
    class Coin(Detector):
        def signals(self, images):
            return self.model(images), {"coin": torch.rand(len(images)) - 0.7}

    model, images, _ = linear_case(3, count=200)
    names = "row", "target", "linf", "l2", "l0", "queries", "batch_size"
    shard = dict.fromkeys(names, np.arange(200)) | {"images": images.numpy()}
    scores = score_attack([Coin("coin", DETECTORS["none"], model)], shard)
    flagged = scores.groupby("row")["flagged"].mean()
    assert flagged.mean() == pytest.approx(0.3, abs=0.03)
    assert flagged.std() < 0.15


@pytest.mark.parametrize("name", ["margin", "selective"])
def test_a_signal_smaller_than_the_clearance_is_beaten_all_the_same(linear, name):
    class Tiny(NearTie):
        def signals(self, images):
            logits, signals = super().signals(images)
            return logits, {"tie": 1e-6 * (signals["tie"] + BAND) - BAND}

    detector, images, labels, margins = linear
    won, _, _ = beaten(name, near_tie(detector.model, Tiny), images, labels)
    assert won[margins > BAND + 0.1].all()
