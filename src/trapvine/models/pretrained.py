"""Networks from torchvision, timm or the user's code, and their starting weights."""

from collections.abc import Mapping
from pathlib import Path
from pickle import UnpicklingError

import safetensors.torch
import torch
from torch import Tensor, nn

from trapvine.core.errors import TrapvineError
from trapvine.core.plugins import resolve

_IMAGENET_MEAN, _IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class ZooNetwork(nn.Module):
    """A torchvision or timm network behind the normalisation that it was published with."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, architecture: str, outputs: int, pretrained: bool = False) -> None:
        super().__init__()
        zoo, name = architecture.split("/", 1)
        mean, deviation = _IMAGENET_MEAN, _IMAGENET_DEVIATION
        try:
            if zoo == "timm":
                self.inner = resolve("timm:create_model")(name, pretrained, num_classes=outputs)
                mean, deviation = (self.inner.pretrained_cfg[key] for key in ("mean", "std"))
            else:
                models = resolve("torchvision:models")
                self.inner = models.get_model(name, num_classes=outputs)
                if pretrained:
                    weights = models.get_model_weights(name).DEFAULT.get_state_dict()
                    fill(self.inner, weights, name, classes=None)
        except (RuntimeError, ValueError, OSError) as error:
            raise TrapvineError(f"Could not build {architecture}: {error}") from error
        self.register_buffer("mean", torch.tensor(mean)[:, None, None])
        self.register_buffer("deviation", torch.tensor(deviation)[:, None, None])

    def forward(self, images: Tensor) -> Tensor:
        # Broadcasting turns one grey channel into three.
        logits = self.inner((images - self.mean) / self.deviation)
        # Inception and GoogLeNet add auxiliary outputs in training.
        return logits[0] if isinstance(logits, tuple) else logits


def read_weights(path: Path) -> dict[str, Tensor]:
    try:
        if path.suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        return dict(torch.load(path, map_location="cpu", weights_only=True))
    except (UnpicklingError, RuntimeError, TypeError, safetensors.SafetensorError) as error:
        raise TrapvineError(
            f"{path} is not a plain set of weights. Save them with "
            "safetensors.torch.save_model(model, 'weights.safetensors')."
        ) from error


def fill(
    network: nn.Module,
    weights: Mapping[str, Tensor],
    source: object,
    classes: int | None,
    exact: bool = False,
) -> None:
    """Copy `weights` into `network`, whose output layer may differ in size unless `exact`.

    An output layer with one row for each of `classes` is kept, and the trap's row is added to it.
    """
    state = network.state_dict()
    if unmatched := sorted(state.keys() ^ weights.keys()):
        raise TrapvineError(
            f"The weights in {source} do not match the architecture: "
            f"{', '.join(unmatched[:3])} are on one side only."
        )
    outputs = len(next(value for value in reversed(state.values()) if value.ndim))
    for name, value in state.items():
        given = weights[name]
        if given.shape == value.shape:
            value.copy_(given)
        elif exact or given.shape[1:] != value.shape[1:] or len(value) != outputs:
            raise TrapvineError(
                f"The weights in {source} do not match the architecture and classes: {name} is "
                f"{list(given.shape)}, not {list(value.shape)}."
            )
        elif len(given) == classes:
            value[:classes] = given
