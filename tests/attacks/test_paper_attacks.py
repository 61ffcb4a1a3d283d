"""The two attacks of the TMM paper's section 4.4."""

import torch
import torchattacks
from attack_support import attack, correct_digits, linear_case, stock

from trapvine.attacks.interface import Victim


def test_transfer_is_pgd_on_the_surrogate_and_never_queries_the_victim():
    (model, images, _), (surrogate, _, labels) = linear_case(5), linear_case(4)
    victim = Victim(model, len(images), surrogate=surrogate)
    found = attack("transfer", model, images, labels, eps=0.04, victim=victim)
    assert torch.equal(found, stock(torchattacks.PGD(surrogate, 0.04, 0.005, 50), images, labels))
    assert not victim.queries.any()


def test_equation2_lowers_the_papers_loss_further_than_pgd(digits, trap_model):
    images, labels, targets = correct_digits(digits, trap_model, 16)

    def loss(attacked):
        plain, probed = (
            trap_model(each).log_softmax(1) for each in (attacked, trap_model.trap.probe(attacked))
        )
        return -plain[range(16), targets] + plain[:, -1] - probed[:, -1]

    victim = Victim(trap_model, 16)
    ours = attack("equation2", trap_model, images, labels, targets, 0.2, victim)
    assert (ours - images).abs().max() <= 0.2 + 1e-6
    assert victim.queries.tolist() == [50] * 16
    assert loss(ours).mean() < loss(attack("pgd", trap_model, images, labels, targets, 0.2)).mean()
    assert loss(ours).mean() < loss(images).mean()
