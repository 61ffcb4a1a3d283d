"""The GPU path, on a device that has a GPU's rules."""

from unittest import mock

import numpy as np
import pytest
import torch
from stand_in_device import on_stand_in_device
from torch import nn

from trapvine.compute import batches
from trapvine.compute.checkpoints import Checkpoint, OutOfTime
from trapvine.config.classifier import ClassifierRecipe
from trapvine.config.training import Training
from trapvine.config.vcae import AUTOENCODERS, AutoencoderRecipe
from trapvine.training.classifier import train_classifier
from trapvine.training.loop import train
from trapvine.vcae.autoencoder import train_autoencoder

RECIPES = {
    "trap": {"trap": {}, "robust": {"noise": "sphere"}, "flip": True, "jitter": 0.1, "warp": 0.1},
    "trapdoor": {"architecture": "wrn-10-1", "trapdoor": {}},
    "hardened": {
        "architecture": "smooth",
        "optimizer": "muon",
        "trap": {},
        "robust": {"noise": "adversarial", "contrast_cap": 0.2},
    },
}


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
