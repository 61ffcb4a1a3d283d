import copy

import numpy as np
import pytest
import torch
from torch import nn

from trapvine.training import muon


@pytest.mark.parametrize("shape", [(8, 72), (32, 9)])
def test_the_iteration_comes_close_to_the_polar_factor(shape):
    matrix = np.random.default_rng(0).normal(size=shape)
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    middle = left.T @ muon.orthogonalised(torch.from_numpy(matrix)).numpy() @ right.T
    assert middle == pytest.approx(np.diag(np.diag(middle)), abs=1e-9)
    assert np.diag(middle) == pytest.approx(1, abs=0.35)


@pytest.mark.parametrize("bfloat16", [False, True])
def test_filters_follow_torchs_muon_and_the_rest_adamw(monkeypatch, bfloat16):
    monkeypatch.setattr(muon, "has_bfloat16", lambda _: bfloat16)
    torch.manual_seed(0)
    layer = nn.Conv2d(3, 8, 3).to(memory_format=torch.channels_last)
    start = layer.weight.detach().flatten(1).clone()
    matrix, bias = nn.Parameter(start.clone()), copy.deepcopy(layer.bias)
    optimizers = [
        muon.Muon(layer.parameters(), 0.01, weight_decay=0.5),
        torch.optim.Muon([matrix], 0.05, weight_decay=0.5, momentum=0.9, ns_steps=4),
        torch.optim.AdamW([bias], 0.01, weight_decay=0.5),
    ]
    for _ in range(6):
        layer.weight.grad, layer.bias.grad = map(torch.randn_like, (layer.weight, layer.bias))
        matrix.grad, bias.grad = layer.weight.grad.flatten(1).clone(), layer.bias.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    torch.testing.assert_close(layer.bias, bias)
    # torch's iterates in bfloat16.
    assert (layer.weight.flatten(1) - matrix).norm() < 0.02 * (matrix - start).norm()
