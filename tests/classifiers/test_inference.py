import pytest
import torch
from attack_support import attack, correct_digits
from torch import nn

from trapvine.attacks.interface import Victim
from trapvine.classifiers.classifier import Classifier
from trapvine.classifiers.inference import Halved, folded
from trapvine.classifiers.signals import entropy


def norms(model):
    return [part for part in model.modules() if isinstance(part, nn.BatchNorm2d)]


@pytest.mark.parametrize("lowest_scale", [0.5, -1])
@pytest.mark.parametrize("architecture", ["small", "smooth", "wrn-10-1"])
def test_folding_keeps_the_function(architecture, lowest_scale):
    torch.manual_seed(0)
    model = Classifier(architecture, 8, (3, 16, 16), [*"abc"], None).eval().requires_grad_(False)
    for norm in norms(model):
        norm.weight.uniform_(lowest_scale, 2), norm.running_var.uniform_(0.1, 1)
        norm.bias.normal_(std=0.1), norm.running_mean.normal_(std=0.1)
    images, before = torch.rand(5, 3, 16, 16), len(norms(model))
    torch.testing.assert_close(folded(model)(images), model(images), rtol=1e-4, atol=1e-4)
    assert len(norms(folded(model))) < before == len(norms(model))


def test_rough_queries_give_exact_classes_and_peaks(digits, trap_model):
    images, labels, _ = correct_digits(digits, trap_model, 16)
    ties = attack("deepfool", trap_model, images, labels, overshoot=0.0)
    rough = Halved(folded(trap_model).network)
    assert (rough(ties).argmax(1) != trap_model(ties).argmax(1)).any()
    victim = Victim(trap_model, 17, rough=rough)
    for batch in ties, images:
        assert victim(batch, torch.arange(16)).argmax(1).equal(trap_model(batch).argmax(1))
    highest = entropy(trap_model(ties)).maximum(entropy(trap_model(images)))
    torch.testing.assert_close(victim.peaks["entropy"][:16], highest)
    assert victim.peaks["entropy"][16] == -torch.inf


def test_rough_gradients_point_the_same_way(digits, trap_model):
    images, labels, _ = correct_digits(digits, trap_model, 16)
    victim = Victim(trap_model, 16, rough=Halved(folded(trap_model).network))
    rough, exact = (
        torch.autograd.grad(model(images.requires_grad_())[range(16), labels].sum(), images)[0]
        for model in (victim, trap_model)
    )
    assert torch.cosine_similarity(rough.flatten(1), exact.flatten(1)).mean() > 0.95
