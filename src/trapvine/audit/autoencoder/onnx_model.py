"""Run an ONNX autoencoder: standard operators only, and no data from outside its folder."""

import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

# The runtime reports usage to its maker unless this is set before it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnxruntime
import torch
from onnx import external_data_helper

from trapvine.audit.autoencoder.supplied import Supplied, pick_reconstruction
from trapvine.core.errors import TrapvineError
from trapvine.vcae.autoencoder import Shape

_STANDARD_DOMAINS = ("", "ai.onnx")
_FLOATS = {"tensor(float)": "f4", "tensor(float16)": "f2", "tensor(double)": "f8"}
_ONLY_FATAL_MESSAGES = 4


def load_onnx(path: Path, shape: Shape) -> Supplied:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.log_severity_level = _ONLY_FATAL_MESSAGES
    try:
        session = onnxruntime.InferenceSession(
            _self_contained(path), options, providers=["CPUExecutionProvider"]
        )
    except TrapvineError:
        raise
    except Exception as error:  # the errors of onnx and its runtime share no narrower class
        raise TrapvineError(
            f"{path} is not a usable ONNX model ({error}). Copy or export it again."
        ) from error
    inputs = session.get_inputs()
    if len(inputs) != 1 or inputs[0].type not in _FLOATS:
        raise TrapvineError(
            f"{path} takes {[f'{item.name}: {item.type}' for item in inputs]}. "
            "Export it with one input: a batch of images, as floats in [0, 1]."
        )
    # A side that is free has a name, or nothing, in place of a number.
    fixed_count, *sides = [side if isinstance(side, int) else 0 for side in inputs[0].shape] or [0]
    layout, channels_last = _layout(path, sides, shape)

    def run(images: np.ndarray) -> np.ndarray:
        ordered = images.transpose(0, 2, 3, 1) if channels_last else images
        batch = ordered.reshape(-1, *layout).astype(_FLOATS[inputs[0].type])
        try:
            outputs = session.run(None, {inputs[0].name: batch})
        except Exception as error:
            raise TrapvineError(
                f"{path} fails on a batch of shape {batch.shape} ({error}). "
                "Use trusted images of the size it was trained on."
            ) from error
        return pick_reconstruction([np.asarray(output) for output in outputs], len(images), shape)

    def forward(images: np.ndarray) -> np.ndarray:
        count = fixed_count or len(images)
        batches = np.resize(images, (math.ceil(len(images) / count), count, *shape))
        return np.concatenate([run(batch) for batch in batches])[: len(images)]

    forward(np.zeros((2, *shape), np.float32))
    return Supplied(shape, forward)


def _layout(path: Path, sides: list[int], shape: Shape) -> tuple[tuple[int, ...], bool]:
    """The shape in which the model takes one image, and whether its channels come last."""
    channels, height, width = shape
    pixels = math.prod(shape)
    layouts = [shape, (height, width, channels), (pixels,), (height, width)]
    for layout in layouts:
        fits = all(side in (0, size) for side, size in zip(sides, layout, strict=False))
        if fits and len(sides) == len(layout) and math.prod(layout) == pixels:
            return layout, layout is layouts[1]
    raise TrapvineError(
        f"{path} takes a batch of inputs of shape {tuple(side or 'any' for side in sides)}, but "
        f"the trusted images have shape {shape}. Use images of the size it was trained on."
    )


def _self_contained(path: Path) -> bytes:
    """The model with all of its data inside, so that the runtime opens no file."""
    model = onnx.load_model_from_string(path.read_bytes())
    local_functions = {(function.domain, function.name) for function in model.functions}
    for part in _parts(model):
        if isinstance(part, onnx.NodeProto) and part.domain not in _STANDARD_DOMAINS:
            if (part.domain, part.op_type) not in local_functions:
                raise TrapvineError(
                    f"Refused {path}: it uses the custom operator {part.domain}::{part.op_type}. "
                    "Ask for an export with standard ONNX operators only."
                )
        elif isinstance(part, onnx.TensorProto) and external_data_helper.uses_external_data(part):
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


def _parts(message: Any) -> Iterator[Any]:
    """Every message in a model, however deep: subgraphs and attributes hold tensors too."""
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            for child in [value] if hasattr(value, "ListFields") else value:
                yield from _parts(child)
