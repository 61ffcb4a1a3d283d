"""Thresholds, against the false-positive rates of fresh draws."""

import numpy as np
import pandas as pd
import pytest
import torch
from attack_support import attack, classifier
from torch import nn

from trapvine.attacks.interface import Victim
from trapvine.attacks.query_log import QueryLog
from trapvine.config.registry import DETECTORS
from trapvine.data.dataset import Dataset
from trapvine.detectors.calibration import Outcomes, calibrate, joint_thresholds
from trapvine.detectors.detector import load_detector, make_detector
from trapvine.evaluation.scores import score_attack


@pytest.mark.parametrize(("filters", "classes"), [(1, 1), (3, 1), (1, 10), (3, 10), (1, 40)])
def test_new_clean_data_is_flagged_at_the_target_rate(filters, classes):
    rng, rates, labels = np.random.default_rng(0), [], np.arange(400) % classes
    for _ in range(200):
        outcomes = Outcomes(labels, labels, classes, rng.random(400) < 0.01)
        thresholds = joint_thresholds(dict(enumerate(rng.random((filters, 400)))), outcomes, 0.05)
        # Exact, for uniform signals.
        rates.append(1 - 0.99 * np.prod(list(thresholds.values()), axis=0).mean())
    assert 0.033 < np.mean(rates) <= 0.051


def near_ties(rng, count, shares):
    """Gaussian logits, in which the last class wins by far less than the others."""
    labels = rng.choice(len(shares), count, p=shares)
    logits = rng.normal(size=(count, len(shares)))
    logits[range(count), labels] += np.where(labels == len(shares) - 1, 2.5, 5)
    return labels, logits.argmax(1), -np.diff(np.sort(logits)[:, -2:])[:, 0]


@pytest.mark.parametrize("count", [400, 4000])
@pytest.mark.parametrize("shares", [[0.95, 0.05], [0.4, 0.3, 0.25, 0.05]])
def test_a_rare_class_stays_within_twice_the_rate(shares, count):
    rng, overall, rare = np.random.default_rng(0), [], []
    new_labels, new_predictions, new_ties = near_ties(rng, 50_000, shares)
    is_rare = new_labels == len(shares) - 1
    assert (new_ties > np.quantile(new_ties, 0.95))[is_rare].mean() > 0.3
    for _ in range(50):
        labels, predictions, ties = near_ties(rng, count, shares)
        outcomes = Outcomes(labels, predictions, len(shares), np.zeros(count, bool))
        flagged = new_ties > joint_thresholds({"tie": ties}, outcomes, 0.05)["tie"][new_predictions]
        overall.append(flagged.mean()), rare.append(flagged[is_rare].mean())
    assert 0.03 < np.mean(rare) <= 0.1
    assert np.mean(overall) <= 0.051


def calibrated(name):
    """One pixel decides the class at 0.5. The rare, bright class lies close to that, but above."""
    rng = np.random.default_rng(0)
    labels = (np.arange(4000) % 20 == 0).astype(int)
    levels = np.where(labels, rng.integers(128, 168, 4000), rng.integers(0, 112, 4000))
    rows = pd.DataFrame({"label": labels, "split": "calibration"})
    data = Dataset(levels.astype(np.uint8).reshape(-1, 1, 1, 1), rows, [*"ab"], "")
    model = classifier(nn.Sequential(nn.Flatten(), layer := nn.Linear(1, 2)), (1, 1, 1), 2)
    layer.weight[:, 0], layer.bias[:] = torch.tensor([-10, 10]), torch.tensor([5, -5])
    detector = make_detector(name, DETECTORS[name], model)
    calibrate(detector, data, 0.05, 0)
    return detector, data


def test_class_thresholds_are_stored_and_attacks_face_them(tmp_path):
    detector, data = calibrated("near-tie")
    detector.save(tmp_path / "detector.safetensors")
    detector = load_detector(tmp_path / "detector.safetensors", detector.model)
    flagged = detector.judge_rows(data, np.arange(4000))["score"].numpy() > 0
    assert 0.04 < flagged.mean() <= 0.05
    assert 0 < flagged[data.labels == 1].mean() <= 0.1

    # 0.53 is past the rare class's own threshold, and short of the common one.
    images, labels = torch.full((1, 1, 1, 1), 0.4), torch.tensor([0])
    assert detector.thresholds["tie"] < -20 * 0.03 < detector.class_thresholds["tie"][1]
    victim = Victim(detector.model, detector)
    judged = detector.judge(attack("margin", detector.model, images, labels, None, 0.13, victim))
    assert (judged["prediction"].item(), judged["score"].item() <= 0) == (1, True)


def test_a_live_query_faces_the_threshold_of_its_own_predicted_class():
    detector, _ = calibrated("tmm-la")
    # Equal entropies, on either side of the boundary.
    queries, log = torch.tensor([0.47, 0.53]).view(2, 1, 1, 1), QueryLog(detector.model, 2)
    Victim(detector.model, observer=log)(queries)
    names = "row", "target", "linf", "l2", "l0", "queries", "batch_size"
    shard = dict.fromkeys(names, np.arange(2)) | {
        "images": np.zeros((2, 1, 1, 1), np.float32),
        "peak_entropy": log.peaks["entropy"].numpy(),
    }
    live = score_attack([detector], shard).query("threat_model == 'live'")
    assert live["flagged"].tolist() == (detector.judge(queries)["score"] > 0).tolist()
    assert live["flagged"].tolist() == [True, False]
