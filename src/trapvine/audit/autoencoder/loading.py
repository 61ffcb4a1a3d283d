"""Open a suspect's autoencoder without running anything in the file.

The format is told from the content, never from the name.
"""

from pathlib import Path

from trapvine.audit.autoencoder.state_dict import load_state_dict
from trapvine.audit.autoencoder.supplied import Supplied
from trapvine.core.errors import TrapvineError
from trapvine.vcae.autoencoder import Shape

_ZIP = b"PK\x03\x04"
_PICKLES = tuple(bytes([0x80, protocol]) for protocol in range(2, 6))
# Protocol buffers write field 1 first, which in an ONNX model is the format's version.
_ONNX = b"\x08"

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
    try:
        with path.open("rb") as file:
            start = file.read(9)
    except OSError as error:
        raise TrapvineError(f"Could not read the autoencoder {path}: {error.strerror}.") from error
    # First, since a safetensors file opens with a length, which can look like any signature.
    if start[4:] == b"\0\0\0\0{":
        return Supplied.from_module(load_state_dict(path, architecture, shape), shape)
    if start.startswith(_ONNX):
        from trapvine.audit.autoencoder.onnx_model import load_onnx

        return load_onnx(path, shape)
    if start.startswith(_ZIP):
        problem = (
            "a zip archive, as torch.save, torch.jit.save and torch.export.save write. "
            "Those hold pickles, and loading one can run code"
        )
    elif start.startswith(_PICKLES):
        problem = "a pickle, and loading one can run code"
    else:
        problem = "neither safetensors nor ONNX. Other formats, such as pickles, can run code"
    raise TrapvineError(f"Refused {path}: it is {problem}. {HOW_TO_CONVERT}")
