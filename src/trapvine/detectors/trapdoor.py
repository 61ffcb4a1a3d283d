"""The Trapdoor detector (Shan et al. 2020): does an image look as if it came through a trapdoor?"""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cosine_similarity

from trapvine.compute.batches import in_batches
from trapvine.detectors.detector import Detector
from trapvine.models.layers import Layers

if TYPE_CHECKING:
    from trapvine.data.dataset import Dataset

# For each class.
SIGNATURE_IMAGES = 256


class Signatures(Detector):
    """A class's signature is the mean last hidden activation of images with its trapdoor."""

    @cached_property
    def last_hidden(self) -> Layers:
        return Layers(self.model, 1)

    @torch.no_grad()
    def fit(self, data: "Dataset", seed: int) -> None:
        rows = np.random.default_rng(seed).permutation(data.split("train"))[:SIGNATURE_IMAGES]
        images = torch.from_numpy(data.floats(rows))
        means = [self._signature(images, label) for label in range(len(data.classes))]
        self.state["signatures"] = torch.stack(means).to(self.model.device)

    def _signature(self, images: Tensor, label: int) -> Tensor:
        def work(part: slice) -> dict[str, Tensor]:
            assert self.model.trapdoors is not None
            batch = images[part].to(self.model.device)
            labels = torch.full((len(batch),), label, device=batch.device)
            return {"hidden": self.last_hidden(self.model.trapdoors(batch, labels))[1][0]}

        return in_batches(work, len(images), self.model.batch_size)["hidden"].mean(0)

    def signals(self, images: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        logits, (hidden,) = self.last_hidden(images)
        signatures = self.state["signatures"][logits.argmax(1)]
        return logits, {"signature": cosine_similarity(hidden, signatures)}
