"""Networks of the user's own, in the styles that people write them."""

import importlib
import sys

import pytest
import torch
from loading_support import fitted

NETWORKS = """
import torch
from torch import nn

class Plain(nn.Module):
    def __init__(self, outputs):
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(1, 6, 3, 2), nn.BatchNorm2d(6), nn.Tanh(), nn.Flatten(), nn.Linear(216, 24)
        )
        self.last = nn.Linear(24, outputs)
    def logits(self, x): return self.last(self.body(x).relu())
    def forward(self, x): return self.logits(x)

class Pair(Plain):
    def forward(self, x): return self.body(x), self.logits(x)
class Named(Plain):
    def forward(self, x): return {"auxiliary": -self.logits(x), "logits": self.logits(x)}
class Squeezed(Plain):
    def forward(self, x): return self.logits(x).squeeze()
class Overwriting(Plain):
    def forward(self, x): return self.logits(x.mul_(2).div_(2))
class Frozen(Plain):
    def forward(self, x):
        with torch.no_grad(): hidden = self.body(x).relu()
        return self.last(hidden)
class Detached(Plain):
    def forward(self, x): return self.logits(x).detach()
class Softmax(Plain):
    def forward(self, x): return self.logits(x).softmax(1)
class Exponential(Plain):
    def forward(self, x): return self.logits(x).log_softmax(1).exp()
class Mixed(Plain):
    def forward(self, x):
        with torch.autocast("cpu", torch.bfloat16): return self.logits(x)
class ThroughNumpy(Plain):
    def forward(self, x): return self.logits(torch.from_numpy(x.detach().numpy()))
class TwoNames(Plain):
    def __init__(self, outputs):
        super().__init__(outputs)
        self.output = self.last
class Keywords(Plain):
    def __init__(self, channels=1, num_classes=3): super().__init__(num_classes)
class At28(Plain):
    def forward(self, x): return self.logits(nn.functional.avg_pool2d(x, 2))
class Fixed(Plain):
    def __init__(self): super().__init__(10)
"""


@pytest.fixture(scope="session")
def nets(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nets")
    (folder / "supplied_nets.py").write_text(NETWORKS)
    sys.path.append(str(folder))
    yield importlib.import_module("supplied_nets")
    sys.path.remove(str(folder))


@pytest.fixture(scope="session")
def plain(nets, digits):
    torch.manual_seed(0)
    return fitted(nets.Plain(10), digits)


@pytest.fixture
def images(digits):
    return torch.from_numpy(digits.floats(digits.split("test")[:5]))
