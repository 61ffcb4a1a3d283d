import pytest
import torch
import torchattacks
from attack_support import (
    attack,
    boundary_distances,
    checked_queries,
    classifier,
    correct_digits,
    linear_case,
    stock,
    wins,
)
from torch import nn

SHORT = {"steps": 10, "kiloqueries": 0.1}


class Rounded(nn.Module):
    """Leaves no gradient, so that only Square can win."""

    def forward(self, images):
        return (images * 255).round() / 255


def case_for_square():
    model, images, _ = linear_case(4, count=10)
    model = classifier(nn.Sequential(Rounded(), model), model.shape, 4)
    return model, images, model(images).argmax(1)


@pytest.mark.parametrize("outputs", [2, 3, 4, 12])
def test_it_fools_a_linear_model_exactly_where_that_is_possible(outputs):
    model, images, labels = linear_case(outputs, count=24)
    needed = boundary_distances(model, images, labels, norm=1)
    eps = float(needed.quantile(0.5))
    attacked = attack("autoattack", model, images, labels, eps=eps, **SHORT)
    assert wins(model, attacked, labels).equal(needed < eps)
    assert (attacked - images).abs().max() <= eps + 1e-6
    assert attacked[needed > eps].equal(images[needed > eps])


@pytest.mark.parametrize("case", ["digits", "square"])
def test_with_the_same_steps_and_draws_it_equals_torchattacks(
    case, digits, trap_model, monkeypatch
):
    if case == "digits":
        model, (images, labels, _) = trap_model, correct_digits(digits, trap_model, 8)
        # The first budget that fools some of them.
        eps = next(
            eps
            for eps in (0.001 * 1.3**power for power in range(20))
            if wins(model, attack("pgd", model, images, labels, eps=eps), labels).sum() > 1
        )
    else:
        (model, images, labels), eps = case_for_square(), 0.008
    ours = attack("autoattack", model, images, labels, eps=eps, classes=3, **SHORT)
    peer = torchattacks.AutoAttack(model, eps=eps, n_classes=4)
    peer._autoattack.attacks[-1].n_queries = 100
    monkeypatch.setattr(torch.random, "manual_seed", lambda _: None)
    assert 0 < wins(model, ours, labels).sum() < len(labels)
    assert torch.allclose(ours, stock(peer, images, labels), atol=1e-6)


def test_it_leaves_the_seed_alone_and_takes_channels_last_images():
    model, images, labels = linear_case(4, count=2)
    network = nn.Sequential(nn.Conv2d(3, 3, 1), model).to(memory_format=torch.channels_last)
    model, images = (
        classifier(network, model.shape, 4),
        images.to(memory_format=torch.channels_last),
    )
    labels = model(images).argmax(1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.random, "manual_seed", lambda _: pytest.fail("reseeded"))
        assert attack("autoattack", model, images, labels, eps=1e-6, **SHORT).equal(images)


def test_queries_stay_tied_through_every_shrinking_subset():
    wrong, right = checked_queries("autoattack", *case_for_square(), eps=0.008, **SHORT)
    assert (wrong == 1).all()
    # The first look; APGD; three runs of APGD-T and of FAB-T; then Square. Each run is checked.
    before_square = 1 + 12 + 3 * 13 + 3 * 23
    assert right.max() == before_square + 102
    assert len(right[right > before_square].unique()) > 2
