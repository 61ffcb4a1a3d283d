from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest
import torch
from attack_support import classifier, linear_case
from layered_support import hooked
from torch import nn

from trapvine import TrapvineError
from trapvine.models.classifier import Classifier
from trapvine.models.layers import MAX_WIDTH, Layers


def test_they_match_hooks(trap_model):
    images = torch.rand(4, *trap_model.shape)
    logits, found = Layers(trap_model)(images)
    assert logits.equal(trap_model(images))
    for ours, theirs in zip(found, hooked(trap_model, images), strict=True):
        assert torch.allclose(ours.double(), theirs)
    assert Layers(trap_model, 1)(images)[1][0].equal(found[-1])


class Tokens(nn.Module):
    """Has a layer that never sees the image, and one whose batch is on the second axis."""

    def __init__(self):
        super().__init__()
        self.embed, self.fixed = nn.Linear(512, 8), nn.Linear(8, 8)
        self.mix = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        self.across, self.head = nn.Linear(8, 8), nn.Linear(8, 3)

    def forward(self, images):
        tokens = self.embed(images.view(len(images), 2, -1))
        tokens = self.mix(tokens + self.fixed(torch.ones(len(images), 1, 8)))
        return self.head(self.across(tokens.transpose(0, 1)).mean(0))


def built(architecture):
    return Classifier(architecture, 4, (1, 32, 32), "abc", None).eval().requires_grad_(False)


def wide():
    return nn.Sequential(nn.Conv2d(1, 4, 1), nn.Flatten(), nn.Linear(4096, 3))


@pytest.mark.parametrize(
    ("make", "widths"),
    [
        (lambda: built("wrn-10-1"), [16, 16, 16, 64, 64]),
        (lambda: built("torchvision/resnet18"), [64, 128, 256, 256, 512]),
        (lambda: classifier(Tokens(), (1, 32, 32), 3), [8, 16, 8]),
        (lambda: classifier(wide(), (1, 32, 32), 3), [MAX_WIDTH]),
        (lambda: linear_case(3)[0], [144]),
    ],
)
def test_any_network_gives_each_image_its_own_differentiable_rows(make, widths):
    model = make()
    images = torch.rand(2, *model.shape, requires_grad=True)
    _, found = Layers(model)(images)
    assert [rows.shape for rows in found] == [(2, width) for width in widths]
    for rows in found:
        (gradient,) = torch.autograd.grad(rows[0].square().sum(), images, retain_graph=True)
        assert gradient[0].any()
        assert not gradient[1].any()


def test_threads_inside_the_model_at_once_see_only_their_own(trap_model):
    layers, batches, barrier = Layers(trap_model), torch.rand(3, 2, *trap_model.shape), Barrier(3)

    def meet(*_):
        barrier.wait(30)

    with trap_model.network[3].register_forward_hook(meet), ThreadPoolExecutor(3) as pool:
        results = list(pool.map(layers, batches))
    for images, (_, found) in zip(batches, results, strict=True):
        for ours, alone in zip(found, layers(images)[1], strict=True):
            assert torch.allclose(ours, alone, atol=1e-5)


def test_a_network_without_layers_is_refused():
    with pytest.raises(TrapvineError, match="no activations"):
        Layers(classifier(nn.Sequential(nn.Flatten(), nn.PReLU()), (1, 2, 2), 4))
