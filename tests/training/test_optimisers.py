import copy

import torch
from torch import nn

from trapvine.training.optimisers import AdamW


def test_adamw_is_torchs_and_passes_over_an_unused_parameter():
    torch.manual_seed(0)
    ours = nn.Conv2d(2, 3, 2).to(memory_format=torch.channels_last)
    ours.unused = nn.Parameter(torch.ones(2))
    theirs = copy.deepcopy(ours)
    optimizer = AdamW([*ours.parameters()], 0.1, (0.5, 0.7))
    stock = torch.optim.AdamW(theirs.parameters(), 0.01, (0.5, 0.7), weight_decay=0.1)
    for images in torch.rand(5, 4, 2, 3, 3):
        stock.zero_grad()
        for model in ours, theirs:
            model(images).square().sum().backward()
        optimizer.step(0.01)
        stock.step()
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
