"""Frozen backbones, and distillation from their stored outputs."""

import numpy as np
import pytest
import torch
import transformers as hf
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import scale
from stand_in_device import on_stand_in_device

from trapvine import TrapvineError
from trapvine.compute.checkpoints import Checkpoint, OutOfTime
from trapvine.config.classifier import ClassifierRecipe
from trapvine.models.feature_map import FeatureMap
from trapvine.training.augmentation import augment_with_views, seen_through
from trapvine.training.classifier import train_classifier
from trapvine.training.distillation import teacher_outputs


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("backbone")
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    network = hf.Dinov2Model(hf.Dinov2Config(**sizes, patch_size=4, image_size=12, num_channels=1))
    network.save_pretrained(folder)
    return network.eval(), ClassifierRecipe(weights=str(folder), frozen=True, precision="float32")


@pytest.mark.parametrize("classes", ["01", "012"])
def test_a_frozen_backbone_gets_a_linear_probe(digits, backbone, classes):
    network, recipe = backbone
    rows = np.flatnonzero(digits.labels < len(classes))[::2]
    model = train_classifier(digits.images, digits.labels, classes, recipe, 0, rows=rows)
    images = torch.from_numpy(digits.floats(rows))
    tokens = network(images).last_hidden_state.detach()
    features = scale(torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1).double())
    peer = LogisticRegression(C=10 / 32).fit(features, digits.labels[rows])
    assert abs(model(images).softmax(1).numpy() - peer.predict_proba(features)).mean() < 0.02


def test_a_transformers_map_is_its_patches_in_their_places(backbone):
    network, recipe = backbone
    images = np.random.default_rng(0).integers(0, 256, (4, 1, 12, 20), np.uint8)
    model = train_classifier(images, np.arange(4) % 2, "ab", recipe, 0)
    batch = torch.from_numpy(images) / 255
    _, maps = FeatureMap(model)(model, batch)
    assert maps.shape == (4, 16, 3, 5)
    torch.testing.assert_close(maps[:, :, 1, 2], network(batch).last_hidden_state[:, 1 + 5 + 2])


def test_a_view_of_a_map_shows_what_the_view_of_its_image_does():
    torch.manual_seed(0)
    ramps = torch.stack(torch.meshgrid(*[torch.linspace(0, 1, 64)] * 2, indexing="ij"))
    images, recipe = ramps.expand(200, -1, -1, -1), ClassifierRecipe(crop=0.3, flip=True, shift=0)
    seen, views = augment_with_views(images, recipe)
    pool = torch.nn.AvgPool2d(4)
    torch.testing.assert_close(
        seen_through(pool(images), views, (4, 4)), pool(pool(seen)), atol=0.01, rtol=0
    )
    areas = (seen.amax((2, 3)) - seen.amin((2, 3))).prod(1)
    assert 0.29 < areas.min() < 0.35 and areas.max() > 0.9
    assert 70 < (seen[:, 1, 0, 0] > seen[:, 1, 0, -1]).sum() < 130


STUDENT = ClassifierRecipe(
    architecture="smooth", width=8, optimizer="muon", precision="float32", shift=0
)


def test_a_student_learns_from_its_teacher_what_its_labels_do_not_say(digits, trap_model):
    rows, test = digits.split("train")[::2], digits.split("test")
    outputs = teacher_outputs(trap_model, STUDENT, digits.images, digits.split("train"))
    assert outputs["maps"].astype(float).std() == pytest.approx(1, abs=0.15)
    noise = np.random.default_rng(0).integers(10, size=len(digits.labels))
    recipe = STUDENT.model_copy(update={"epochs": 6})
    alone, taught = (
        train_classifier(digits.images, noise, digits.classes, recipe, 0, rows=rows, teacher=given)
        for given in (None, outputs)
    )
    images = torch.from_numpy(digits.floats(test))
    assert (alone(images).argmax(1).numpy() == digits.labels[test]).mean() < 0.3
    assert (taught(images).argmax(1).numpy() == digits.labels[test]).mean() > 0.6


def few_steps(digits, teacher, device="cpu", checkpoint=None):
    rows, changes = digits.split("train")[::16], {"epochs": 1, "crop": 0.5}
    recipe = ClassifierRecipe(**dict(STUDENT) | changes | {"robust": {"noise": "adversarial"}})
    outputs = teacher_outputs(teacher, recipe, digits.images, rows)
    return train_classifier(
        digits.images, digits.labels, digits.classes, recipe, 0, device, checkpoint, rows, outputs
    ).state_dict()


def test_a_student_resumes_to_the_same_model(digits, trap_model, tmp_path):
    path = tmp_path / "state.safetensors"
    with pytest.raises(OutOfTime):
        few_steps(digits, trap_model, checkpoint=Checkpoint(path, deadline=0))
    resumed = few_steps(digits, trap_model, checkpoint=Checkpoint(path))
    torch.testing.assert_close(resumed, few_steps(digits, trap_model), rtol=0, atol=0)


@on_stand_in_device
def test_a_student_learns_on_another_device(device, digits, trap_model):
    here, there = few_steps(digits, trap_model), few_steps(digits, trap_model.to(device), device)
    torch.testing.assert_close({name: there[name].cpu() for name in there}, here, atol=0.05, rtol=0)


def test_a_network_with_no_linear_output_layer_cannot_be_frozen(tmp_path):
    from torchvision.models import squeezenet1_1

    torch.save(squeezenet1_1(num_classes=4).state_dict(), tmp_path / "weights.pt")
    recipe = ClassifierRecipe(
        architecture="torchvision/squeezenet1_1", weights=str(tmp_path / "weights.pt"), frozen=True
    )
    with pytest.raises(TrapvineError, match="nothing to fit"):
        train_classifier(np.zeros((4, 3, 32, 32), np.uint8), np.arange(4) % 2, "ab", recipe, 0)
