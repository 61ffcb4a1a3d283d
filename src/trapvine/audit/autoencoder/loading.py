"""Open a suspect's autoencoder without running anything in the file."""

from pathlib import Path

import numpy as np
import torch

from trapvine.audit.autoencoder.state_dict import load_state_dict
from trapvine.audit.autoencoder.supplied import Supplied, pick_reconstruction
from trapvine.config.vcae import AUTOENCODERS
from trapvine.core.errors import TrapvineError
from trapvine.models.weights import file_kind, own_description
from trapvine.vcae.autoencoder import Shape

_REFUSED = {
    "zip": "a zip archive, as torch.save, torch.jit.save and torch.export.save write. "
    "Those hold pickles, and loading one can run code",
    "pickle": "a pickle, and loading one can run code",
    None: "neither safetensors nor ONNX. Other formats, such as pickles, can run code",
}
HOW_TO_CONVERT = (
    "Ask the supplier for safetensors or ONNX, or convert it in a throwaway sandbox: "
    "safetensors.torch.save_file(model.state_dict(), 'model.safetensors'), or "
    "torch.onnx.export(model, (images,), 'model.onnx')."
)


def load_supplied(path: Path, architecture: str | None, shape: Shape) -> Supplied:
    """Load a safetensors or ONNX autoencoder for images of `shape` (CHW).

    `architecture` is `linear`, `mlp`, `conv` or the user's own `module:function`.
    Only a plain state dict needs it.
    """
    channels, height, width = shape
    shape = (channels, height, width)
    kind = file_kind(path)
    if kind == "safetensors":
        return Supplied.from_module(load_state_dict(path, architecture, shape), shape)
    if kind == "onnx":
        return _load_onnx(path, shape)
    raise TrapvineError(f"Refused {path}: it is {_REFUSED[kind]}. {HOW_TO_CONVERT}")


def is_autoencoder(path: Path, architecture: str | None) -> bool:
    """Whether a model's file, or the architecture that was given for it, says that it is one."""
    if architecture in AUTOENCODERS or own_description(path, "autoencoder"):
        return True
    if file_kind(path) != "onnx":
        return False
    from trapvine.models.onnx_file import OnnxModel, read_onnx  # slow to import

    session = OnnxModel(read_onnx(path), path).session
    given = session.get_inputs()[0].shape[1:]
    return any(each.shape[1:] == given for each in session.get_outputs())


def _load_onnx(path: Path, shape: Shape) -> Supplied:
    from trapvine.models.onnx_file import OnnxModel, in_fixed_batches, read_onnx  # slow to import

    model = OnnxModel(read_onnx(path), path)

    def run(images: torch.Tensor) -> torch.Tensor:
        return torch.from_numpy(pick_reconstruction(model(images), len(images), shape))

    def forward(images: np.ndarray) -> np.ndarray:
        return in_fixed_batches(run, torch.from_numpy(images), model.fixed_count).numpy()

    forward(np.zeros((2, *shape), np.float32))
    return Supplied(shape, forward)
