"""A network together with what it classifies, and its trap ring if it has one."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from trapvine.config.architectures import parse_architecture
from trapvine.config.classifier import Trap, Trapdoor
from trapvine.core import artifacts
from trapvine.models import libraries
from trapvine.models.adapter import Adapter, Conventions, InputForm
from trapvine.models.builders import Request, build
from trapvine.models.trap import TrapRing
from trapvine.models.trapdoors import Trapdoors
from trapvine.models.weights import load_weights, save_weights


def usual_form(architecture: str) -> InputForm:
    """How networks of this architecture usually take their images."""
    family, fields = parse_architecture(architecture)
    if family.name == "timm":
        return libraries.timm_form(*fields)
    return libraries.IMAGENET if family.name == "torchvision" else InputForm()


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
        trapdoor: Trapdoor | None = None,
        *,
        network: nn.Module | None = None,
        details: Mapping[str, Any] | None = None,
        conventions: Conventions | None = None,
    ) -> None:
        """`network` is built unless it is given. `models/loading.py` finds the other keywords."""
        super().__init__()
        self.architecture, self.width, self.details = architecture, width, dict(details or {})
        self.shape, self.classes = shape, list(classes)
        # What the loader chose or recognised, as sentences for the user.
        self.notes: list[str] = []
        self.trap = TrapRing(trap, shape, seed) if trap else None
        self.trapdoors = Trapdoors(trapdoor, shape, len(classes), seed) if trapdoor else None
        # It moves with the weights, and is far quicker to find than one of them.
        self.register_buffer("_anchor", torch.empty(0), persistent=False)
        self.outputs = len(classes) + bool(trap)
        known = conventions or Conventions(
            form=usual_form(architecture).but(resize=None), width=self.outputs
        )
        self.built_in = parse_architecture(architecture)[0].built_in and known.changes_nothing(
            shape
        )
        self.adapter = None if self.built_in else Adapter(known)
        wanted = Request(known.form.channels or shape[0], known.width, width, self.details)
        self.network = build(architecture, wanted) if network is None else network
        if self.built_in:
            # Faster, but other people's networks may call `view`, which needs the plain layout.
            self.network.to(memory_format=torch.channels_last)

    @property
    def device(self) -> torch.device:
        return self._anchor.device

    @property
    def batch_size(self) -> int:
        """For inference: 128 images of 32x32, since more only fall out of a CPU's cache."""
        return self._images_within(2**17, 8)

    @property
    def gradient_batch_size(self) -> int:
        """For an attack: 4 images of 224x224, or 8 in a built-in network, which is smaller."""
        count = 8 if self.built_in else 4
        return self._images_within(count * 224 * 224, count)

    def _images_within(self, pixels: int, least: int) -> int:
        fitting = max(least, pixels // math.prod(self.inner_size))
        return fitting * (1 if self.device.type == "cpu" else 16)

    @property
    def inner_size(self) -> tuple[int, int]:
        """The height and width of the images that the network itself is given."""
        resize = self.adapter and self.adapter.conventions.form.resize
        return resize.size if resize else self.shape[1:]

    def forward(self, images: Tensor) -> Tensor:
        return self.adapter(self.network, images) if self.adapter else self.network(images)

    def save(self, path: Path) -> None:
        description = {
            "architecture": self.architecture,
            "width": self.width,
            "shape": self.shape,
            "classes": self.classes,
            "trap": self.trap.settings.model_dump() if self.trap else None,
            "trapdoor": self.trapdoors.settings.model_dump() if self.trapdoors else None,
            "conventions": self.adapter.conventions.model_dump() if self.adapter else None,
            # An ONNX graph is among the weights.
            "details": {key: value for key, value in self.details.items() if key != "graph"},
            "notes": self.notes,
        }
        save_weights(self, path, classifier=description)

    @classmethod
    def load(cls, path: Path, device: torch.device | str = "cpu") -> Self:
        """Load frozen and in eval mode. This imports the code that the architecture names."""
        about = artifacts.read_header(path)["classifier"]
        trap = Trap(**about["trap"]) if about["trap"] else None
        trapdoor = Trapdoor(**about["trapdoor"]) if about["trapdoor"] else None
        network = about["architecture"], about["width"], tuple(about["shape"]), about["classes"]
        details, known = about.get("details", {}), about.get("conventions")
        if about["architecture"] == "onnx":
            details["graph"] = artifacts.read_arrays(path)["network.graph"].tobytes()
        conventions = Conventions(**known) if known else None
        model = cls(*network, trap, trapdoor=trapdoor, details=details, conventions=conventions)
        model.notes = about.get("notes", [])
        return load_weights(model, path).to(device)

    def _load_from_state_dict(self, state: dict[str, Any], *arguments: Any) -> None:
        # Up to 0.2.1, a torchvision or timm network lay inside a module that normalised for it.
        if self.architecture.startswith(("torchvision/", "timm/")) and "network.deviation" in state:
            del state["network.mean"], state["network.deviation"]
            for name in list(state):
                state[name.replace("network.inner.", "network.", 1)] = state.pop(name)
        super()._load_from_state_dict(state, *arguments)
