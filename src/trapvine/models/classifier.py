"""A network together with what it classifies, and its trap ring if it has one."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn

from trapvine.config.architectures import parse_architecture
from trapvine.config.classifier import Trap, Trapdoor
from trapvine.core import artifacts
from trapvine.models.builders import BUILDERS, Request
from trapvine.models.trap import TrapRing
from trapvine.models.trapdoors import Trapdoors
from trapvine.models.weights import load_weights, save_weights


class Classifier(nn.Module):
    """Takes images (NCHW, in [0, 1]) to logits. With a trap ring, the trap class is last."""

    _anchor: Tensor

    def __init__(
        self,
        architecture: str,
        width: int,
        shape: tuple[int, int, int],
        classes: Sequence[str],
        trap: Trap | None,
        seed: int = 0,
        pretrained: bool = False,
        trapdoor: Trapdoor | None = None,
    ) -> None:
        super().__init__()
        self.architecture, self.width = architecture, width
        self.shape, self.classes = shape, list(classes)
        self.trap = TrapRing(trap, shape, seed) if trap else None
        self.trapdoors = Trapdoors(trapdoor, shape, len(classes), seed) if trapdoor else None
        # It moves with the weights, and is far quicker to find than one of them.
        self.register_buffer("_anchor", torch.empty(0), persistent=False)
        self.outputs = len(classes) + bool(trap)
        family, fields = parse_architecture(architecture)
        self.built_in = family.built_in
        self.network = BUILDERS[family.name](
            Request(shape[0], self.outputs, width, pretrained), *fields
        )
        if self.built_in:
            # Faster, but other people's networks may call `view`, which needs the plain layout.
            self.network.to(memory_format=torch.channels_last)

    @property
    def device(self) -> torch.device:
        return self._anchor.device

    @property
    def batch_size(self) -> int:
        """For inference: 128 images of 32x32, since more only fall out of a CPU's cache."""
        _, height, width = self.shape
        return max(8, 2**17 // (height * width)) * (1 if self.device.type == "cpu" else 16)

    def forward(self, images: Tensor) -> Tensor:
        return self.network(images)

    def save(self, path: Path) -> None:
        description = {
            "architecture": self.architecture,
            "width": self.width,
            "shape": self.shape,
            "classes": self.classes,
            "trap": self.trap.settings.model_dump() if self.trap else None,
            "trapdoor": self.trapdoors.settings.model_dump() if self.trapdoors else None,
        }
        save_weights(self, path, classifier=description)

    @classmethod
    def load(cls, path: Path, device: torch.device | str = "cpu") -> "Classifier":
        """Load frozen and in eval mode. This imports the code that the architecture names."""
        about = artifacts.read_header(path)["classifier"]
        trap = Trap(**about["trap"]) if about["trap"] else None
        trapdoor = Trapdoor(**about["trapdoor"]) if about["trapdoor"] else None
        network = about["architecture"], about["width"], tuple(about["shape"]), about["classes"]
        model = cls(*network, trap, trapdoor=trapdoor)
        return load_weights(model, path).to(device)
