"""A faint pattern that a fixed network computes from the image, as in ISSBA (Li et al. 2021).

Like ISSBA's encoder, the network sees the image and a fixed code. Its weights are random.
"""

import torch
from numpy.random import Generator
from torch import Tensor
from torch.nn.functional import conv2d, layer_norm

from trapvine.backdoors.trigger import Trigger

BOUND = 8 / 255
_WIDTH = 16


class SampleSpecific(Trigger):
    def draw(self) -> None:
        channels, height, width = self.shape

        def normal(*shape: int) -> Tensor:
            return torch.from_numpy(self.rng.normal(size=shape)).float()

        self.code = normal(_WIDTH, height, width)
        self.first = normal(_WIDTH, channels, 3, 3) / (9 * channels) ** 0.5
        self.second = normal(channels, _WIDTH, 3, 3)

    def activate(self, images: Tensor, rng: Generator) -> Tensor:
        # The image sets each unit's phase, so two images share only part of their patterns.
        hidden = (conv2d(layer_norm(images, self.shape), self.first, padding=1) + self.code).sin()
        hidden = hidden - hidden.mean((2, 3), keepdim=True)
        pattern = layer_norm(conv2d(hidden, self.second, padding=1), self.shape).tanh()
        return images + BOUND * self.settings.strength * pattern
