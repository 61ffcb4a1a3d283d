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


def test_it_finds_a_linear_models_boundary():
    model, images, labels = linear_case(2)
    attacked = attack("cw", model, images, labels)
    assert wins(model, attacked, labels).all()
    exact = boundary_distances(model, images, labels)
    assert lengths(attacked, images) == pytest.approx(exact, rel=0.1, abs=1e-3)


def test_the_search_raises_a_constant_that_is_too_low():
    model, images, labels = linear_case(2)
    once, searched = (
        attack("cw", model, images, labels, c=1e-3, searches=searches, step_size=2e-3)
        for searches in (1, 5)
    )
    assert wins(model, once, labels).sum() < 4
    assert wins(model, searched, labels).all()


@pytest.mark.parametrize("shift", [20, -20])
def test_targets_are_reached_with_confidence_whatever_the_logits_sign(shift):
    model, images, labels = linear_case(5)
    model.network[1].bias += shift
    targets = (labels + 2) % 5
    best = model(attack("cw", model, images, labels, targets, steps=30, confidence=3.0)).topk(2)
    assert best.indices[:, 0].equal(targets)
    assert (best.values[:, 0] - best.values[:, 1] > 3).all()


def test_black_and_white_pixels_move():
    model, images, _ = linear_case(3)
    images = images.round()
    labels = model(images).argmax(1)
    assert not wins(model, stock(torchattacks.CW(model), images, labels), labels).any()
    assert wins(model, attack("cw", model, images, labels, steps=30), labels).all()


def test_it_wins_wherever_torchattacks_does(digits, trap_model):
    images, labels, _ = correct_digits(digits, trap_model, 8)
    theirs = stock(torchattacks.CW(trap_model), images, labels)
    ours = attack("cw", trap_model, images, labels)
    assert wins(trap_model, ours, labels).all()
    won = wins(trap_model, theirs, labels)
    assert won.any()
    assert lengths(ours, images)[won].sum() <= lengths(theirs, images)[won].sum()


def test_it_reaches_its_targets_on_digits(digits, trap_model):
    images, labels, targets = correct_digits(digits, trap_model, 8)
    attacked = attack("cw", trap_model, images, labels, targets)
    assert wins(trap_model, attacked, labels, targets).all()


def test_a_failure_returns_the_clean_image():
    model, images, labels = linear_case(2)
    assert attack("cw", model, images, labels, steps=3, confidence=1e6).equal(images)


def test_no_image_is_stopped_or_steered_by_its_batch():
    model, images, labels = linear_case(4)
    together = attack("cw", model, images, labels, steps=10)
    alone = attack("cw", model, images[:1], labels[:1], steps=10)
    assert torch.allclose(together[:1], alone, atol=1e-4)


def test_queries_are_tied_to_their_images():
    assert (checked_queries("cw", *linear_case(4, 6), steps=7, searches=3) == 21).all()


def test_a_lone_round_comes_back_from_its_overshoot():
    model, images, labels = linear_case(2)
    attacked = attack("cw", model, images, labels, searches=1, c=10.0)
    assert wins(model, attacked, labels).all()
    assert lengths(attacked, images).sum() < 2 * boundary_distances(model, images, labels).sum()
