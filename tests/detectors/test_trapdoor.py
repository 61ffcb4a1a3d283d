import numpy as np
import pytest
import torch
from attack_support import attack, correct_digits
from scipy.spatial.distance import cosine

from trapvine.config.classifier import ClassifierRecipe
from trapvine.config.registry import DETECTORS
from trapvine.detectors.calibration import calibrate
from trapvine.detectors.detector import make_detector
from trapvine.models.classifier import Classifier
from trapvine.training.classifier import train_classifier


@pytest.fixture(scope="module")
def detector(digits, tmp_path_factory):
    recipe = ClassifierRecipe(width=8, epochs=10, shift=1, trapdoor={"opacity": 0.2})
    rows, path = digits.split("train"), tmp_path_factory.mktemp("doors") / "model.safetensors"
    train_classifier(digits.images, digits.labels, digits.classes, recipe, 1, rows=rows).save(path)
    made = make_detector("trapdoor", DETECTORS["trapdoor"], Classifier.load(path))
    calibrate(made, digits, 0.05, 0)
    return made


def with_door(model, images, label):
    images, doors = images.copy(), model.trapdoors
    for patch, (top, left) in zip(doors.patches[:, label], doors.corners[..., label], strict=True):
        window = images[..., top : top + 3, left : left + 3]
        window[:] = 0.8 * window + 0.2 * patch.numpy()
    return torch.from_numpy(images)


def test_each_pattern_leads_to_its_class(digits, detector):
    rows = digits.split("test")
    images, model = digits.floats(rows), detector.model
    assert (model(torch.from_numpy(images)).argmax(1).numpy() == digits.labels[rows]).mean() > 0.85
    for label in range(10):
        assert (model(with_door(model, images, label)).argmax(1) == label).float().mean() > 0.9


def test_the_score_is_the_cosine_to_the_predicted_classs_signature(digits, detector):
    model, hidden = detector.model, detector.model.network[:-1]
    sources = digits.floats(np.random.default_rng(0).permutation(digits.split("train"))[:256])
    signatures = [hidden(with_door(model, sources, label)).mean(0) for label in range(10)]
    images = torch.from_numpy(digits.floats(digits.split("test")[::20]))
    expected = [
        1 - cosine(row, signatures[label])
        for row, label in zip(hidden(images), model(images).argmax(1), strict=True)
    ]
    assert detector.signals(images)[1]["signature"].tolist() == pytest.approx(expected, abs=1e-4)


def test_targeted_pgd_comes_through_a_trapdoor(digits, detector):
    images, labels, targets = correct_digits(digits, detector.model, 32)
    attacked = attack("pgd", detector.model, images, labels, targets, 0.2)
    clean, hit = (detector.judge(each)["score"] > 0 for each in (images, attacked))
    assert hit.float().mean() > clean.float().mean() + 0.4
