"""Open and run an ONNX model: standard operators only, and no data from outside its folder."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

# The runtime reports usage to its maker unless this is set before it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime
import torch
from onnx import external_data_helper

from trapvine.core.errors import TrapvineError

_STANDARD_DOMAINS = ("", "ai.onnx")
_FLOATS = {"tensor(float)": "f4", "tensor(float16)": "f2", "tensor(double)": "f8"}
_ONLY_FATAL_MESSAGES = 4


class OnnxModel:
    """A model of one float input, run by ONNX Runtime. `name` is for messages."""

    def __init__(self, content: bytes, name: object, simplified: Path | None = None) -> None:
        """With `simplified`, the graph is also written there, with its constants folded."""
        self.name = name
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        options.log_severity_level = _ONLY_FATAL_MESSAGES
        if simplified:
            # Higher levels bring in operators that only the runtime knows.
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
            options.optimized_model_filepath = str(simplified)
        with _reading(name):
            self.session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        inputs = self.session.get_inputs()
        if len(inputs) != 1 or inputs[0].type not in _FLOATS:
            raise TrapvineError(
                f"{name} takes {[f'{item.name}: {item.type}' for item in inputs]}. "
                "Export it with one input: a batch of images, as floats."
            )
        self._input, self.dtype = inputs[0].name, _FLOATS[inputs[0].type]
        # A side that is free has a name, or nothing, in place of a number. Here it has 0.
        sides = [side if isinstance(side, int) else 0 for side in inputs[0].shape]
        self.fixed_count, *self.sides = sides or [0]

    def __call__(self, images: torch.Tensor) -> list[np.ndarray]:
        """Every output, for a batch (NCHW) of a size that the model takes."""
        batch = arranged(images, self.sides, self.name).numpy().astype(self.dtype)
        try:
            return [np.asarray(each) for each in self.session.run(None, {self._input: batch})]
        except Exception as error:  # the runtime's errors share no narrower class
            raise TrapvineError(
                f"{self.name} fails on a batch of shape {batch.shape} ({error}). "
                "Use images of the size it was trained on."
            ) from error


def arranged(images: torch.Tensor, sides: list[int], name: object) -> torch.Tensor:
    """NCHW images as an input of these sides wants them: as they are, NHWC, flat or NHW."""
    for batch in images, images.movedim(1, -1), images.flatten(1), images.squeeze(1):
        pairs = zip(sides, batch.shape[1:], strict=False)
        if batch.ndim == 1 + len(sides) and all(side in (0, size) for side, size in pairs):
            return batch
    raise TrapvineError(
        f"{name} takes a batch of inputs of shape {tuple(side or 'any' for side in sides)}, but "
        f"the images have shape {(*images.shape[1:],)}. Use images of the size it was trained on."
    )


def in_fixed_batches(
    function: Callable[[torch.Tensor], torch.Tensor], images: torch.Tensor, count: int
) -> torch.Tensor:
    """For a model that takes `count` images, and no other number unless `count` is 0."""
    if count in (0, len(images)):
        return function(images)
    padded = torch.cat([images, images[:1].expand(-len(images) % count, -1, -1, -1)])
    return torch.cat([function(batch) for batch in padded.split(count)])[: len(images)]


@contextmanager
def _reading(name: object) -> Iterator[None]:
    try:
        yield
    except TrapvineError:
        raise
    except Exception as error:  # the errors of onnx and its runtime share no narrower class
        raise TrapvineError(
            f"{name} is not a usable ONNX model ({error}). Copy or export it again."
        ) from error


def read_onnx(path: Path, content: bytes | None = None) -> bytes:
    """The model at `path` with all of its data inside, so that the runtime opens no file."""
    with _reading(path):
        model = onnx.load_model_from_string(path.read_bytes() if content is None else content)
        local_functions = {(function.domain, function.name) for function in model.functions}
        for part in parts(model):
            if isinstance(part, onnx.NodeProto) and part.domain not in _STANDARD_DOMAINS:
                if (part.domain, part.op_type) not in local_functions:
                    raise TrapvineError(
                        f"Refused {path}: it uses the custom operator {part.domain}::"
                        f"{part.op_type}. Ask for an export with standard ONNX operators only."
                    )
            elif isinstance(part, onnx.TensorProto) and external_data_helper.uses_external_data(
                part
            ):
                _inline(part, path)
        return model.SerializeToString()


def _inline(tensor: onnx.TensorProto, path: Path) -> None:
    folder = path.parent.resolve()
    location = external_data_helper.ExternalDataInfo(tensor).location
    data = (folder / location).resolve()
    if not data.is_relative_to(folder):
        raise TrapvineError(
            f"Refused {path}: it takes weights from {location}, which lies outside its folder. "
            "Ask for an export with the weights inside the file, or beside it."
        )
    if not data.is_file():
        raise TrapvineError(f"{path} keeps its weights in {location}. Copy that file beside it.")
    external_data_helper.load_external_data_for_tensor(tensor, str(folder))
    tensor.data_location = onnx.TensorProto.DEFAULT
    del tensor.external_data[:]


def parts(message: Any) -> Iterator[Any]:
    """Every message in a model, however deep: subgraphs and attributes hold tensors too."""
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            for child in [value] if hasattr(value, "ListFields") else value:
                yield from parts(child)
