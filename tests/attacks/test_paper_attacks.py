"""The two attacks of the TMM paper's section 4.4."""

import torch
import torchattacks
from attack_support import attack, correct_digits, linear_case, stock

from trapvine.attacks.interface import Victim
from trapvine.attacks.query_log import QueryLog


def test_transfer_is_pgd_on_the_surrogate_and_never_queries_the_victim():
    (model, images, _), (surrogate, _, labels) = linear_case(5), linear_case(4)
    victim = Victim(model, surrogate=surrogate, observer=QueryLog(model, len(images)))
    found = attack("transfer", model, images, labels, eps=0.04, victim=victim)
    assert torch.equal(found, stock(torchattacks.PGD(surrogate, 0.04, 0.005, 50), images, labels))
    assert not victim.observer.queries.any()


def test_a_step_of_equation2_goes_down_the_papers_loss(digits, trap_model):
    images, labels, targets = correct_digits(digits, trap_model, 16)
    victim = Victim(trap_model, observer=QueryLog(trap_model, 16))
    start, moved = (
        attack("equation2", trap_model, images, labels, targets, 0.2, victim, steps=steps)
        for steps in (0, 1)
    )
    start.requires_grad_()
    plain, probed = (
        trap_model(each).log_softmax(1) for each in (start, trap_model.trap.probe(start))
    )
    (-plain[range(16), targets] + plain[:, -1] - probed[:, -1]).mean().backward()
    expected = (start - 0.025 * start.grad.sign()).clamp(images - 0.2, images + 0.2).clamp(0, 1)
    assert ((moved - expected).abs() < 1e-6).float().mean() > 0.999
    assert (moved != start).float().mean() > 0.5
    assert victim.observer.queries.tolist() == [1] * 16
