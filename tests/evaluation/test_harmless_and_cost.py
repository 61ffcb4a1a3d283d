import numpy as np
import pytest
import torch
from attack_support import linear_case
from torchvision.transforms.v2 import functional

from trapvine.config.registry import DETECTORS
from trapvine.config.tmm import Harmless
from trapvine.detectors.detector import make_detector
from trapvine.evaluation.cost import describe_detector
from trapvine.evaluation.harmless import changed, score_harmless

HALF_A_LEVEL = 0.51 / 255


@pytest.fixture(params=[1, 3])
def images(request):
    levels = np.random.default_rng(0).integers(64, 192, (4, request.param, 16, 24))
    return (levels / 255).astype(np.float32)


def test_brightness_and_blur_agree_with_torchvision(images):
    tensor = torch.from_numpy(images)
    dimmed = functional.adjust_brightness(tensor, 0.6).numpy()
    assert changed(images, "brightness", 0.6, 0) == pytest.approx(dimmed, abs=HALF_A_LEVEL)
    # The two continue an image past its edge in different ways.
    inside = np.s_[..., 2:-2, 2:-2]
    blurred = functional.gaussian_blur(tensor, 5, 0.6).numpy()[inside]
    assert changed(images, "blur", 0.6, 0)[inside] == pytest.approx(blurred, abs=HALF_A_LEVEL)


def test_jpeg_agrees_with_torchvision(images):
    levels = torch.from_numpy(np.rint(255 * images).astype(np.uint8))
    theirs = functional.jpeg(levels, 75).numpy() / 255
    assert np.abs(changed(images, "jpeg", 75, 0) - theirs).mean() < 1 / 255
    assert np.abs(theirs - images).mean() > 5 / 255


def test_noise_has_its_deviation_and_the_result_has_8_bits(images):
    noisy = changed(images, "noise", 4 / 255, 0)
    assert (noisy - images).std() == pytest.approx(4 / 255, rel=0.08)
    assert 255 * noisy == pytest.approx(np.rint(255 * noisy), abs=1e-4)


def test_unchanged_images_get_their_clean_scores(digits, tmm_o):
    scores = score_harmless([tmm_o], digits, Harmless(images=300, jpeg=[]), 0)
    assert scores.groupby(["change", "amount"]).size().tolist() == [300] * 8
    same = scores[scores["change"] == "none"]
    expected = tmm_o.judge_rows(digits, same["row"].to_numpy())["score"].numpy()
    assert same["score"].to_numpy() == pytest.approx(expected, abs=1e-3)


def test_cost_counts_a_linear_models_weights_and_the_probes_second_pass(tmm_o):
    model, *_ = linear_case(5, shape=(3, 6, 8))
    bare = describe_detector(make_detector("none", DETECTORS["none"], model))
    assert (bare["multiply_adds"], bare["passes"]) == (5 * 3 * 6 * 8, 1)
    assert describe_detector(tmm_o)["passes"] == 2
