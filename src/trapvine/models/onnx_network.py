"""An ONNX classifier as a torch network, so that it has gradients and can be trained further."""

import math
import tempfile
import warnings
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from onnx2pytorch import ConvertModel
from torch import Tensor, nn

from trapvine.core.errors import TrapvineError
from trapvine.models.onnx_file import OnnxModel, arranged, in_fixed_batches, parts, read_onnx

# The largest difference from ONNX Runtime, as a share of its largest output.
_TOLERANCE = {"f2": 3e-2, "f4": 1e-3, "f8": 1e-3}

# They are about its own use of torch, and would come with every job.
warnings.filterwarnings("ignore", module="onnx2pytorch")
warnings.filterwarnings("ignore", "Using a non-tuple sequence|Truncating the start/stop/step")


class OnnxNetwork(nn.Module):
    """`graph` is stored with the weights, since no name rebuilds it."""

    graph: Tensor

    def __init__(self, content: bytes, outputs: int | None = None) -> None:
        super().__init__()
        self.register_buffer("graph", torch.frombuffer(bytearray(content), dtype=torch.uint8))
        # A stored graph is checked again: it may come from anyone's guard.
        content = read_onnx(Path("the stored graph"), content)
        runtime = OnnxModel(content, "The ONNX model")
        self.sides, self.fixed_count = runtime.sides, runtime.fixed_count
        self.dtype = torch.from_numpy(np.empty(0, runtime.dtype)).dtype
        self.converted = ConvertModel(onnx.load_model_from_string(content)).eval()
        # These repeat the graph's constants.
        self.converted._non_persistent_buffers_set.update(self.converted._buffers)
        if outputs:
            self._resize_output_layer(outputs)

    def _resize_output_layer(self, outputs: int) -> None:
        linear = [each for each in self.converted.named_children() if type(each[1]) is nn.Linear]
        if not linear:
            raise TrapvineError("This ONNX model ends in no linear layer to give other classes.")
        name, last = linear[-1]
        if last.out_features != outputs:
            layer = nn.Linear(last.in_features, outputs, last.bias is not None, dtype=self.dtype)
            self.converted.add_module(name, layer)

    def forward(self, images: Tensor) -> list[Tensor]:
        widths: list[int] = []

        def run(batch: Tensor) -> Tensor:
            found = self.converted(arranged(batch, self.sides, "The ONNX model").to(self.dtype))
            rows = _rows(found if isinstance(found, list) else [found], len(batch))
            widths[:] = [each.shape[1] for each in rows]
            return torch.cat(rows, 1)

        return [*in_fixed_batches(run, images, self.fixed_count).split(widths, 1)]


def _rows(outputs: list[Tensor], count: int) -> list[Tensor]:
    """The outputs that hold floats for each image. A predicted label, for one, does not."""
    usable = (each for each in outputs if each.is_floating_point() and each.numel() % count == 0)
    return [each.reshape(-1, int(each.numel()) // count) for each in usable]


def input_shape(sides: list[int]) -> tuple[int, int, int]:
    """The channels, height and width of an input of these sides, with 0 where one is free."""
    if len(sides) == 3:
        last = sides[2] in (1, 3) and sides[0] not in (1, 3)
        return (sides[2], sides[0], sides[1]) if last else (sides[0], sides[1], sides[2])
    if len(sides) == 2:
        return 1, sides[0], sides[1]
    for channels in 1, 3:
        if len(sides) == 1 and sides[0] and math.sqrt(sides[0] / channels).is_integer():
            return channels, math.isqrt(sides[0] // channels), math.isqrt(sides[0] // channels)
    return 0, 0, 0


def convert(path: Path) -> tuple[OnnxNetwork, OnnxModel]:
    """The model at `path` in torch, and in ONNX Runtime to compare that with."""
    with tempfile.TemporaryDirectory() as folder:
        simplified = Path(folder, "model.onnx")
        runtime = OnnxModel(read_onnx(path), path, simplified)
        model = onnx.load_model_from_string(simplified.read_bytes())
    # The runtime lists every domain that it knows, used or not.
    standard = [each for each in model.opset_import if each.domain in ("", "ai.onnx")]
    model.ClearField("opset_import")
    model.opset_import.extend(standard)
    _number_the_values(model)
    try:
        network = OnnxNetwork(model.SerializeToString())
    except Exception as error:  # the converter raises errors of any class
        raise TrapvineError(
            f"{path} cannot be converted to torch ({error}). Export it without quantisation, or "
            "give its weights and architecture."
        ) from error
    channels, height, width = input_shape(runtime.sides)
    if runtime.fixed_count and height and width:
        # Calling it for each image in turn would be many times slower.
        try:
            freed = OnnxNetwork(_any_batch_size(model, runtime.fixed_count))
            require_agreement(freed, runtime, (channels, height, width))
            return freed, runtime
        except Exception:  # the batch size is built in more deeply
            pass
    return network, runtime


def _number_the_values(model: onnx.ModelProto) -> None:
    """Their names become those of layers, which can hold neither dots nor slashes."""
    names = {"": ""}  # an optional input that is left out

    def number(name: str) -> str:
        return names.setdefault(name, f"v{len(names)}")

    for part in list(parts(model)):
        if isinstance(part, onnx.NodeProto):
            part.input[:], part.output[:] = [*map(number, part.input)], [*map(number, part.output)]
        elif isinstance(part, onnx.TensorProto | onnx.ValueInfoProto):
            part.name = number(part.name)


def _any_batch_size(model: onnx.ModelProto, count: int) -> bytes:
    """Free the batch axis of the input, and of each reshape to a constant shape."""
    graph = model.graph
    constants = {tensor.name: tensor for tensor in graph.initializer}
    shapes = {node.input[1] for node in graph.node if node.op_type == "Reshape"}
    for name in shapes & constants.keys():
        shape = numpy_helper.to_array(constants[name]).copy()
        if shape.size and shape[0] == count:
            # A 0 copies the input's side, and only one side may be left to infer.
            shape[0] = 0 if -1 in shape else -1
            constants[name].CopyFrom(numpy_helper.from_array(shape, name))
    for node in graph.node:
        if node.op_type == "Reshape":
            node.ClearField("attribute")  # `allowzero` would take that 0 as it is
    graph.ClearField("value_info")
    for value in (*graph.input, *graph.output):
        if value.name not in constants and value.type.tensor_type.shape.dim:
            value.type.tensor_type.shape.dim[0].dim_param = "batch"
    return model.SerializeToString()


@torch.no_grad()
def require_agreement(network: nn.Module, runtime: OnnxModel, shape: tuple[int, ...]) -> None:
    """Refuse a conversion whose outputs on random images are not ONNX Runtime's."""

    def reference(batch: Tensor) -> Tensor:
        outputs = [torch.from_numpy(each) for each in runtime(batch) if each.dtype.kind == "f"]
        return torch.cat(_rows(outputs, len(batch)), 1)

    count = 1 + max(2, runtime.fixed_count)
    images = torch.rand(count, *shape, generator=torch.Generator().manual_seed(0))
    # Either range could saturate a model that expects the other.
    images[0] *= 255
    expected = in_fixed_batches(reference, images, runtime.fixed_count).float()
    gap = (torch.cat(network(images), 1) - expected).abs().amax(1) / (expected.abs().amax(1) + 1e-6)
    if not (gap < _TOLERANCE[runtime.dtype]).all():
        raise TrapvineError(
            f"In torch, {runtime.name} gives outputs that differ from ONNX Runtime's by "
            f"{gap.max():.1%}, so its gradients would mislead. Give its weights and architecture."
        )
