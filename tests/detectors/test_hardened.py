import numpy as np
import pytest
import torch
import torchattacks
from attack_support import correct_digits, linear_case, stock
from workflow_support import HOME

from trapvine.config.classifier import Robust
from trapvine.config.registry import DETECTORS
from trapvine.config.validation import load_study, over_defaults
from trapvine.detectors.calibration import calibrate
from trapvine.detectors.detector import make_detector
from trapvine.training.classifier import train_classifier
from trapvine.training.muon import orthogonalised
from trapvine.training.robust import perturbed


def study(**tmm):
    return load_study(over_defaults(HOME / "config.yaml", {"tmm": tmm}))


def test_hardened_holds_against_apgd_which_beats_an_ordinary_model(digits, trap_model):
    recipe = study(eps=[0.1], models={"hardened": {"width": 8, "epochs": 8}}).recipe(
        "hardened", "digits"
    )
    model = train_classifier(
        digits.images, digits.labels, digits.classes, recipe, 0, rows=digits.split("train")
    )
    detector = make_detector("hardened", DETECTORS["hardened"], model)
    calibrate(detector, digits, 0.05, 0)
    fooled = []
    for victim in model, trap_model:
        images, labels, _ = correct_digits(digits, victim, 64)
        found = stock(torchattacks.APGD(victim, eps=0.1, steps=20), images, labels)
        fooled.append((victim(found).argmax(1) != labels).float().mean())
    assert fooled[0] < 0.5 < 0.9 < fooled[1]
    assert set(detector.thresholds) == {"tie"}


@pytest.mark.parametrize("steps", [1, 3])
def test_adversarial_noise_is_uniform_noise_and_one_radius_uphill(steps):
    torch.manual_seed(0)
    grey, slope = torch.full((50, 1, 8, 8), 0.5), torch.randn(1, 8, 8)
    settings = Robust(noise="adversarial", radius=0.1, steps=steps)
    noise = (
        perturbed(grey, settings, lambda images: (slope * images).sum()) - grey - 0.1 * slope.sign()
    )
    assert noise.abs().max() == pytest.approx(0.1, abs=1e-3)
    assert noise.std() == pytest.approx(0.1 / 3**0.5, rel=0.05)


def test_a_faint_image_gets_a_radius_to_match():
    torch.manual_seed(0)
    images = 0.5 + torch.tensor([0.01, 0.3])[:, None, None, None] * torch.randn(2, 3, 32, 32).sign()
    noise = perturbed(images, Robust(radius=0.02, contrast_cap=0.5), None) - images
    assert noise.abs().amax((1, 2, 3)).tolist() == pytest.approx([0.005, 0.02], rel=0.02)


def test_confidence_is_the_best_probabilitys_log_odds():
    model, images, _ = linear_case(5)
    _, margins = make_detector("confidence", DETECTORS["confidence"], model).margins(images)
    torch.testing.assert_close(margins["confidence"], -model(images).softmax(1).amax(1).logit())


@pytest.mark.parametrize("shape", [(8, 72), (32, 9)])
def test_muon_comes_close_to_the_polar_factor(shape):
    matrix = np.random.default_rng(0).normal(size=shape)
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    middle = left.T @ orthogonalised(torch.from_numpy(matrix)).numpy() @ right.T
    assert middle == pytest.approx(np.diag(np.diag(middle)), abs=1e-9)
    assert np.diag(middle) == pytest.approx(1, abs=0.35)


def test_the_rival_is_hardeneds_model_at_the_studys_eps():
    hardened, rival = (study(eps=["8/255"]).recipe(name, "svhn") for name in ("hardened", "rival"))
    assert (hardened.kind, rival.kind, rival.robust.radius) == ("hardened", "adversarial", 8 / 255)
    assert hardened.model_copy(update={"rejects_ties": False}) == rival


def test_the_training_radius_is_a_share_of_the_studys_eps():
    models = {"hardened": {"robust": {"eps_share": "3/4"}}}
    recipe = study(eps=[0.2, 0.1], models=models).recipe("hardened", "svhn")
    assert recipe.robust.radius == pytest.approx(0.15)


def test_hardened_leads_the_defaults_unless_the_study_leaves_it_out():
    assert study().detectors[0] == "hardened"
    for lists in {"train": ["clean", "tmm"]}, {"attacks": ["equation2"]}:
        assert study(**lists).detectors == ["tmm-o", "tmm-l", "tmm-la"]


def test_a_surrogate_is_trained_alike_and_has_no_trap_if_it_can():
    full = study(train=["tmm", "hardened", "rival", "clean"])
    chosen = {model: full.surrogate(model, "digits") for model in full.trained}
    assert chosen == {"tmm": "clean", "hardened": "rival", "rival": "hardened", "clean": "tmm"}
