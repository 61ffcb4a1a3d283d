import pytest
import torch
import torchattacks
from attack_support import (
    attack,
    boundary_distances,
    checked_queries,
    correct_digits,
    lengths,
    linear_case,
    stock,
    wins,
)

from trapvine.config.classifier import Trap
from trapvine.models.trap import TrapRing


@pytest.mark.parametrize("outputs", [2, 11])
def test_a_linear_model_gives_the_closed_form_and_torchattacks_result(outputs):
    model, images, labels = linear_case(outputs)
    attacked = attack("deepfool", model, images, labels)
    assert wins(model, attacked, labels).all()
    exact = 1.02 * boundary_distances(model, images, labels)
    assert lengths(attacked, images) == pytest.approx(exact, abs=2e-4)
    assert torch.allclose(attacked, stock(torchattacks.DeepFool(model), images, labels), atol=1e-4)


def test_it_always_crosses_the_boundary_on_digits(digits, trap_model):
    images, labels, _ = correct_digits(digits, trap_model, 5)
    ours = attack("deepfool", trap_model, images, labels)
    theirs = stock(torchattacks.DeepFool(trap_model), images, labels)
    assert wins(trap_model, ours, labels).all()
    assert lengths(ours, images).median() < 1.1 * lengths(theirs, images).median()


def test_the_trap_is_weighed_even_when_its_logit_is_lowest():
    model, images, labels = linear_case(6, count=1)
    model.trap, layer = TrapRing(Trap(size=2), model.shape), model.network[1]
    layer.weight[-1] *= 10_000
    layer.bias[-1] = -20 - layer.weight[-1] @ images.flatten()
    labels = model(images).argmax(1)
    assert model(images).argmin() == 5
    assert model(attack("deepfool", model, images, labels, classes=2)).argmax() == 5


def test_a_flat_model_leaves_the_images_alone():
    model, images, _ = linear_case(3)
    model.network[1].weight.zero_()
    assert attack("deepfool", model, images, model(images).argmax(1), steps=2).equal(images)


def test_finished_images_leave_and_queries_stay_tied(digits, trap_model):
    images, labels, _ = correct_digits(digits, trap_model, 8)
    wrong, right = checked_queries("deepfool", trap_model, images, labels)
    assert (wrong == 1).all()
    assert len(right.unique()) > 1
