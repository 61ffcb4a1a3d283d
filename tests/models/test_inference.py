import pytest
import torch
from torch import nn

from trapvine.models.classifier import Classifier
from trapvine.models.inference import folded


def norms(model):
    return [part for part in model.modules() if isinstance(part, nn.BatchNorm2d)]


@pytest.mark.parametrize("lowest_scale", [0.5, -1])
@pytest.mark.parametrize("architecture", ["small", "smooth", "coarse-2", "wrn-10-1"])
def test_folding_keeps_the_function(architecture, lowest_scale):
    torch.manual_seed(0)
    model = Classifier(architecture, 8, (3, 16, 16), [*"abc"], None).eval().requires_grad_(False)
    for norm in norms(model):
        norm.weight.uniform_(lowest_scale, 2), norm.running_var.uniform_(0.1, 1)
        norm.bias.normal_(std=0.1), norm.running_mean.normal_(std=0.1)
    images, before = torch.rand(5, 3, 16, 16), len(norms(model))
    torch.testing.assert_close(folded(model)(images), model(images), rtol=1e-4, atol=1e-4)
    assert len(norms(folded(model))) < before == len(norms(model))
