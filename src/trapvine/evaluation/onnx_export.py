"""Write a guard or a classifier as one ONNX graph, and check that it gives the same answers."""

import io
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from trapvine.attacks.defence import worst_margin
from trapvine.core.errors import TrapvineError
from trapvine.detectors.detector import Detector
from trapvine.models.classifier import Classifier
from trapvine.models.onnx_file import OnnxModel

_OPSET = 17
# Of the graph's difference from the guard, in logits or as a share of a value above 1.
_TOLERANCE = 1e-3


def to_onnx(detector: Detector, images: Tensor) -> tuple[bytes, float]:
    """The graph, and its largest difference from the guard on `images` and on changed copies.

    Raises an error if the guard cannot be traced, or if the graph gives other answers.
    """
    images = torch.cat([images, _suspicious(detector, images)])
    return _traced(_Graph(detector).eval(), images, ["logits", "margin"], detector.model.batch_size)


def write_classifier(model: Classifier, images: Tensor, folder: Path) -> list[str]:
    """Write `model.safetensors`, and `model.onnx` or else return why not."""
    model.save(folder / "model.safetensors")
    try:
        (folder / "model.onnx").write_bytes(_traced(model, images, ["logits"], len(images))[0])
    except TrapvineError as error:
        return [f"It has no ONNX copy. {error}"]
    return []


def _traced(
    module: nn.Module, images: Tensor, outputs: list[str], batch_size: int
) -> tuple[bytes, float]:
    """As `to_onnx`, for any module that takes images to tensors with these names."""
    file, names = io.BytesIO(), ["images", *outputs]
    # The trace has seen one image. Other images in other batch sizes show what it took for fixed.
    batches = [images[-1:], *images.split(batch_size)]
    try:
        with torch.no_grad(), warnings.catch_warnings(action="ignore"), _MissingOperators():
            # The tracing exporter takes a tenth of the default one's time.
            torch.onnx.export(
                module,
                (images[:1],),
                file,  # type: ignore[arg-type]
                dynamo=False,
                opset_version=_OPSET,
                input_names=names[:1],
                output_names=names[1:],
                dynamic_axes={name: {0: "batch"} for name in names},
            )
        session = OnnxModel(file.getvalue(), "The graph").session
        answers = [session.run(names[1:], {"images": batch.numpy()}) for batch in batches]
    except Exception as error:  # of any type, from a user's network, the exporter or the runtime
        cause = str(error).strip().partition("\n")[0]
        raise TrapvineError(f"It cannot be traced for every batch size: {cause}") from error
    with torch.no_grad():
        differences = [
            _difference(torch.from_numpy(theirs), ours)
            for batch, answer in zip(batches, answers, strict=True)
            for theirs, ours in zip(answer, tree_leaves(module(batch)), strict=True)
        ]
    if (largest := max(differences)) > _TOLERANCE:
        raise TrapvineError(f"Its traced graph differs from it by up to {largest:.2g}.")
    return file.getvalue(), largest


def _suspicious(detector: Detector, images: Tensor) -> Tensor:
    """Copies that reach the filters which clean images seldom do."""
    noise = torch.rand(images.shape, generator=torch.Generator().manual_seed(0))
    noisy = images.lerp(noise, torch.linspace(0, 1, len(images)).view(-1, 1, 1, 1))
    trap = detector.model.trap
    return torch.cat([noisy, trap.probe(images[:4], 0.9)]) if trap else noisy


def _difference(theirs: Tensor, ours: Tensor) -> float:
    if theirs.shape != ours.shape:
        return torch.inf
    return float(((theirs - ours).abs() / ours.abs().clamp_min(1)).nan_to_num(torch.inf).max())


class _Graph(nn.Module):
    def __init__(self, detector: Detector) -> None:
        super().__init__()
        self.detector, self.model = detector, detector.model

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        logits, margins = self.detector.margins(images)
        # Plus zeros, so that a constant margin still has one entry for each image of any batch.
        return logits, worst_margin(logits, margins) + torch.zeros_like(logits[:, 0])


class _MissingOperators(TorchFunctionMode):
    """ONNX has no `log1p`, and no adaptive pooling into cells that do not divide the image."""

    def __torch_function__(
        self, function: Callable[..., Any], _: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function in (torch.log1p, Tensor.log1p):
            # The exporter's own log(1 + x) loses a small x. This divides its rounding error out.
            rounded = 1 + args[0]
            return torch.where(rounded == 1, args[0], rounded.log() * args[0] / (rounded - 1))
        if function is not adaptive_avg_pool2d or args[1] in (1, (1, 1)):
            return function(*args, **kwargs or {})
        maps, cells = args
        rows, columns = (cells, cells) if isinstance(cells, int) else cells
        height, width = map(int, maps.shape[-2:])
        return _averaging(height, rows).T @ maps @ _averaging(width, columns)


def _averaging(side: int, cells: int) -> Tensor:
    """Pixels by cells. It is made in numpy, so that the trace holds it as a constant."""
    pixel, cell = np.ogrid[:side, :cells]
    inside = (cell * side // cells <= pixel) & (pixel * cells < (cell + 1) * side)
    return torch.from_numpy((inside / inside.sum(0)).astype(np.float32))
