"""FTrojan (Wang et al. 2022): a middle and the highest frequency, in the chroma planes."""

import numpy as np
import torch
from numpy.random import Generator
from scipy.fft import idctn
from torch import Tensor

from trapvine.backdoors.trigger import Trigger

BLOCK, MAGNITUDE = 32, 30 / 255
# What red, green and blue gain when U and V of BT.601 each gain 1.
_BOTH_CHROMA_PLANES = (1.140, -0.395 - 0.581, 2.032)


class FTrojan(Trigger):
    def draw(self) -> None:
        """The DCT is linear, so the attack adds the same pattern to every block."""
        channels, height, width = self.shape
        rows, columns = min(BLOCK, height), min(BLOCK, width)
        spectrum = np.zeros((rows, columns), np.float32)
        spectrum[rows // 2 - 1, columns // 2 - 1] = spectrum[-1, -1] = MAGNITUDE
        block = idctn(spectrum, norm="ortho") * self.settings.strength
        plane = np.pad(block, ((0, height - rows), (0, width - columns)), "wrap")
        # A greyscale image has no chroma, so its one plane is used.
        colour = torch.tensor(_BOTH_CHROMA_PLANES if channels == 3 else (1.0,))
        self.pattern = colour[:, None, None] * torch.from_numpy(plane)

    def activate(self, images: Tensor, rng: Generator) -> Tensor:
        return images + self.pattern
