import numpy as np
import pytest
import torch
from scipy.special import softmax
from scipy.stats import entropy

from trapvine import TrapvineError
from trapvine.config.registry import DETECTORS
from trapvine.detectors.calibration import calibrate
from trapvine.detectors.detector import load_detector, make_detector
from trapvine.models.signals import log_entropy


def probabilities(model, images):
    return softmax(model(torch.from_numpy(images)).double().numpy(), axis=1)


def probed(images):
    images = images.copy()
    board = (np.indices((4, 4)).sum(0) + 1) % 2
    images[..., :4, :4] = 0.95 * images[..., :4, :4] + 0.05 * board
    return images


def test_the_published_thresholds_flag_what_the_paper_describes(digits, trap_model):
    detector = make_detector("tmm-o-paper", DETECTORS["tmm-o-paper"], trap_model)
    calibrate(detector, digits, 0.05, 0)
    train, test = (digits.floats(digits.split(name)) for name in ("train", "test"))
    limit = np.quantile(entropy(probabilities(trap_model, train), axis=1), 0.995)
    seen = probabilities(trap_model, test)
    judged = detector.judge(torch.from_numpy(test))
    expected = {
        "trap": seen.argmax(1) == 10,
        "entropy": entropy(seen, axis=1) > limit,
        "probe": probabilities(trap_model, probed(test))[:, 10] < 0.985,
    }
    for name, flags in expected.items():
        assert ((judged[f"margin_{name}"] > 0).numpy() == flags).all()
    assert ((judged["score"] > 0).numpy() == np.any(list(expected.values()), axis=0)).all()
    assert 0 < (judged["score"] > 0).sum() < len(test)


def test_calibration_may_tighten_the_trap_filter_but_never_loosens_it(digits, tmm_o):
    assert tmm_o.thresholds["trap"] <= 0
    judged = tmm_o.judge_rows(digits, digits.split("calibration"))
    assert (judged["margin_trap"] > 0)[judged["prediction"] == 10].all()
    assert (judged["margin_trap"] > 0).any()
    assert 0.05 < (judged["score"] > 0).float().mean() <= 0.1


def test_log_entropy_is_exact_and_keeps_a_gradient_where_entropy_rounds_to_zero():
    logits = torch.randn(200, 5, generator=torch.Generator().manual_seed(0)) * 4
    expected = np.log(entropy(softmax(logits.double().numpy(), axis=1), axis=1))
    assert log_entropy(logits).numpy() == pytest.approx(expected, abs=1e-4)
    # With two classes a gap g apart, the entropy tends to (1 + g) exp(-g).
    sure = torch.tensor([[300.0, 0.0]], requires_grad=True)
    log_entropy(sure).backward()
    assert log_entropy(sure).item() == pytest.approx(np.log(301) - 300)
    assert sure.grad[0].tolist() == pytest.approx([-300 / 301, 300 / 301], abs=1e-4)


def test_too_few_calibration_images_is_an_error(digits, trap_model):
    with pytest.raises(TrapvineError, match="300 calibration images are too few"):
        calibrate(make_detector("tmm-o", DETECTORS["tmm-o"], trap_model), digits, 0.005, 0)


def test_built_in_code_under_another_name_loads(tmm_o, tmp_path):
    make_detector("alias", tmm_o.entry, tmm_o.model).save(tmp_path / "detector.safetensors")
    assert type(load_detector(tmp_path / "detector.safetensors", tmm_o.model)) is type(tmm_o)


def test_a_saved_detector_gives_the_same_scores(digits, tmm_o, tmp_path):
    tmm_o.save(tmp_path / "detector.safetensors")
    loaded, rows = (
        load_detector(tmp_path / "detector.safetensors", tmm_o.model),
        digits.split("test"),
    )
    assert torch.equal(
        loaded.judge_rows(digits, rows)["score"], tmm_o.judge_rows(digits, rows)["score"]
    )
