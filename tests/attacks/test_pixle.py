import pytest
import torch
import torchattacks
from attack_support import attack, checked_queries, correct_digits, linear_case, stock, wins


@pytest.mark.parametrize("targeted", [False, True])
def test_it_wins_as_often_as_torchattacks(targeted):
    model, images, labels = linear_case(10, count=200, shape=(3, 16, 16))
    targets = (labels + 1) % 10 if targeted else None
    # A budget so small that neither wins everywhere.
    peer = torchattacks.Pixle(model, restarts=2, max_iterations=4)
    theirs = wins(model, stock(peer, images, labels, targets), labels, targets).float().mean()
    images, labels = images.repeat(10, 1, 1, 1), labels.repeat(10)
    targets = targets.repeat(10) if targeted else None
    attacked = attack("pixle", model, images, labels, targets, restarts=2, iterations=4)
    assert 0.05 < theirs < 0.95
    # The random draws differ, so allow two standard errors.
    error = (theirs * (1 - theirs) / 200).sqrt()
    assert wins(model, attacked, labels, targets).float().mean() > theirs - 2 * error


@pytest.mark.parametrize("shape", [(3, 12, 30), (3, 30, 12), (3, 4, 4)])
def test_a_try_copies_whole_pixels_from_one_patch(shape):
    model, images, labels = linear_case(10, count=40, shape=shape)
    attacked = attack("pixle", model, images, labels, restarts=1, iterations=5)
    changed = (attacked != images).any(1)
    assert changed.flatten(1).any(1).sum() > 30
    for before, after, where in zip(images, attacked, changed, strict=True):
        origins = (after[:, where, None, None] == before[:, None]).all(0)
        assert (origins.sum((1, 2)) == 1).all()
        patch = origins.any(0).nonzero()
        assert not len(patch) or (patch.amax(0) - patch.amin(0) < 10).all()


def test_confidence_that_rounds_to_one_does_not_blind_it(monkeypatch):
    monkeypatch.setattr("trapvine.attacks.pixle.CLEARANCE", 0)
    model, images, labels = linear_case(2, count=40)
    usual = attack("pixle", model, images, labels)
    for values in model.parameters():
        values *= 1024
    assert torch.equal(attack("pixle", model, images, labels), usual)


def test_finished_images_leave_and_queries_stay_tied(digits, trap_model):
    images, labels, _ = correct_digits(digits, trap_model, 12)
    wrong, right = checked_queries("pixle", trap_model, images, labels)
    assert (wrong == 1).all()
    assert len(right.unique()) > 1
