"""The GPU path, on a device that has a GPU's rules."""

import copy
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from stand_in_device import on_stand_in_device
from torch import nn

from trapvine import Guard
from trapvine.attacks.runner import Runner
from trapvine.audit.autoencoder.audit import audit_autoencoder
from trapvine.audit.autoencoder.supplied import Supplied
from trapvine.compute import batches
from trapvine.compute.checkpoints import Checkpoint, OutOfTime
from trapvine.config.cells import Cell
from trapvine.config.classifier import ClassifierRecipe
from trapvine.config.registry import ATTACKS, DETECTORS
from trapvine.config.training import Training
from trapvine.config.vcae import AUTOENCODERS, AutoencoderRecipe
from trapvine.detectors.calibration import calibrate
from trapvine.detectors.detector import load_detector, make_detector
from trapvine.evaluation.scores import count_outcomes, score_attack
from trapvine.training.classifier import train_classifier
from trapvine.training.loop import train
from trapvine.vcae.autoencoder import train_autoencoder

RECIPES = {
    "trap": {"trap": {}, "robust": {"noise": "sphere"}, "flip": True, "jitter": 0.1, "warp": 0.1},
    "trapdoor": {"architecture": "wrn-10-1", "trapdoor": {}},
    "coarse": {
        "architecture": "coarse-2",
        "crop": 0.5,
        "flip": True,
        "robust": {"noise": "adversarial"},
    },
    "hardened": {
        "architecture": "smooth",
        "optimizer": "muon",
        "trap": {},
        "robust": {"noise": "adversarial", "contrast_cap": 0.2},
    },
}

# The least effort that still goes through every branch of a loop.
BRIEF = {"steps": 3, "searches": 2, "restarts": 2, "iterations": 2, "classes": 2}
BRIEF |= {"kiloqueries": 0.005, "examples": 40, "references": 100}


def brief(entry):
    return entry.with_options({key: BRIEF[key] for key in entry.options.keys() & BRIEF.keys()})


def trained(digits, device, checkpoint=None, **settings):
    recipe = ClassifierRecipe(width=4, epochs=1, precision="float32", **settings)
    rows = digits.split("train")[::16]
    return train_classifier(
        digits.images, digits.labels, digits.classes, recipe, 0, device, checkpoint, rows
    )


@on_stand_in_device
def test_the_device_refuses_what_a_gpu_would(device):
    with pytest.raises(RuntimeError, match="same device"):
        torch.ones(2, device=device) + torch.ones(2)
    model, inputs = nn.Linear(2, 1).to(device), torch.ones(4, 2, device=device)
    for waits in (
        lambda positions: model(inputs).sum() * inputs.sum().item(),
        lambda positions: model(inputs[positions]).sum(),
        lambda positions: model(inputs[inputs[:, 0] > 0]).sum(),
        lambda positions: model(torch.ones(2).to(device)).sum(),
    ):
        with pytest.raises(AssertionError, match="waits for the device"):
            train(model, waits, 4, Training(epochs=1), 0)


@pytest.mark.parametrize("name", RECIPES)
@on_stand_in_device
def test_classifiers_train_and_resume_there(device, digits, tmp_path, name):
    path = tmp_path / "checkpoint.safetensors"
    with pytest.raises(OutOfTime):
        trained(digits, device, Checkpoint(path, deadline=0), **RECIPES[name])
    model = trained(digits, device, Checkpoint(path), **RECIPES[name])
    assert model.device == device
    images = torch.from_numpy(digits.floats(np.arange(8)))
    # Its random numbers are the CPU's, so the two models are the same.
    expected = trained(digits, "cpu", **RECIPES[name])(images)
    torch.testing.assert_close(model(images.to(device)).cpu(), expected, atol=0.05, rtol=0)


@pytest.mark.parametrize("resident_bytes", [0, batches.RESIDENT_BYTES])
@on_stand_in_device
def test_autoencoders_train_there_from_memory_and_from_disk(device, digits, resident_bytes):
    for architecture in AUTOENCODERS:
        recipe = AutoencoderRecipe(architecture=architecture, hidden=4, epochs=1, batch_size=16)
        with mock.patch.object(batches, "RESIDENT_BYTES", resident_bytes):
            there = train_autoencoder(digits.images[:48], recipe, 0, device)
        here = train_autoencoder(digits.images[:48], recipe, 0)
        torch.testing.assert_close(there.cpu().state_dict(), here.state_dict())


@on_stand_in_device
def test_an_autoencoder_from_there_is_audited(device, digits):
    model = train_autoencoder(digits.images[:64], AutoencoderRecipe(epochs=1), 0, device)
    here = copy.deepcopy(model).cpu()
    findings = [
        audit_autoencoder(
            Supplied.from_module(each, digits.shape),
            digits.images[::30],
            digits.labels[::30],
            10,
            0,
        )
        for each in (model, here)
    ]
    assert findings[0].evidence == findings[1].evidence


@pytest.mark.parametrize("name", ATTACKS)
@on_stand_in_device
def test_every_attack_runs_there(device, digits, trap_model, tmm_o, tmp_path, name):
    tmm_o.save(tmp_path / "detector.safetensors")
    model = trap_model.to(device)
    tmm_o = load_detector(tmp_path / "detector.safetensors", model)
    entry, rows = brief(ATTACKS[name]), digits.split("test")[:6]
    for mode in entry.modes:
        eps = 0.1 if entry.bounded else None
        cell = Cell(dataset="d", model="m", seed=0, attack=name, mode=mode, eps=eps)
        runner = Runner(cell, entry, model, tmm_o if entry.adaptive else None, model)
        attacked = runner.attack(digits, rows, (digits.labels[rows] + 1) % 10)
        assert attacked["images"].shape == (6, *digits.shape)
        assert len(score_attack([tmm_o], attacked)) == 6


# Some entries differ only in the attack that they are fitted on: take the first of those.
@pytest.mark.parametrize("name", {DETECTORS[key].code: key for key in reversed(DETECTORS)}.values())
@on_stand_in_device
def test_every_detector_is_fitted_there_and_judges_as_on_the_cpu(device, digits, trap_model, name):
    entry = brief(DETECTORS[name])
    if "attack" in entry.options:
        entry = entry.with_options({"attack": "fgsm"})
    model = trained(digits, "cpu", trapdoor={}) if "trapdoor" in entry.models else trap_model
    there = copy.deepcopy(model).to(device)
    assert count_outcomes(there, digits, 0) == count_outcomes(model, digits, 0)
    scores = []
    for each in there, model:
        detector = make_detector(name, entry, each)
        detector.eps = 0.2
        calibrate(detector, digits, 0.1, 0)
        scores.append(detector.judge_rows(digits, digits.split("test")[:16])["score"])
    torch.testing.assert_close(*scores, atol=1e-3, rtol=1e-3)


@on_stand_in_device
def test_a_guard_there_answers_as_on_the_cpu(device):
    folder = Path(__file__).parents[1] / "stored/0.2.1/guard"
    there, here = Guard.load(folder, device), Guard.load(folder)
    images = torch.rand(4, *here.model.shape, generator=torch.Generator().manual_seed(0))

    def answers(guard, images):
        margin = guard.margin(images.requires_grad_())
        found = guard.model(images), margin, *torch.autograd.grad(margin.sum(), images)
        assert {each.device for each in found} == {images.device}
        return [each.cpu() for each in (*found, guard.check(images.detach()).scores)]

    for place in "cpu", device:
        torch.testing.assert_close(answers(there, images.detach().to(place)), answers(here, images))
