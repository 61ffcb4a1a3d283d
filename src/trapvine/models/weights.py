"""Read and write weights. Reading runs no code from the file."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from trapvine.core import artifacts
from trapvine.core.errors import TrapvineError
from trapvine.core.progress import log

Network = TypeVar("Network", bound=nn.Module)
Weights = dict[str, Tensor]

# Where training scripts keep the weights in a checkpoint, in order of preference.
_USUAL_KEYS = ("state_dict", "model_state_dict", "model_state", "model", "net", "network", "module")


def save_weights(network: nn.Module, path: Path, **description: Any) -> None:
    """Store a network's weights, with the description that rebuilds it in the header."""
    weights = {name: value.cpu() for name, value in network.state_dict().items()}
    artifacts.write_arrays(path, weights, **description)


def load_weights(network: Network, path: Path) -> Network:
    """Fill `network` from a file of `save_weights`, and freeze it for inference."""
    network.load_state_dict(read_weights(path))
    return network.eval().requires_grad_(False)


def file_kind(path: Path) -> str | None:
    """`safetensors`, `onnx`, `zip` or `pickle`, told from the content and never from the name."""
    try:
        with path.open("rb") as file:
            start = file.read(9)
    except OSError as error:
        raise TrapvineError(f"Could not read the model {path}: {error.strerror}.") from error
    # First, since a safetensors file opens with a length, which can look like any signature.
    if start[4:] == b"\0\0\0\0{":
        return "safetensors"
    # Protocol buffers write field 1 first, which in an ONNX model is the format's version.
    signatures = {b"\x08": "onnx", b"PK\x03\x04": "zip", b"\x80": "pickle"}
    return next((kind for mark, kind in signatures.items() if start.startswith(mark)), None)


def own_description(path: Path, key: str) -> dict[str, Any]:
    """What `save_weights` stored under `key`; nothing for any other file."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            return dict(json.loads(file.metadata()[artifacts.HEADER_KEY])[key])
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError):
        return {}


def read_weights(path: Path) -> Weights:
    """The state dict in a safetensors file or a file of `torch.save`, however it is wrapped."""
    if file_kind(path) == "safetensors":
        try:
            return safetensors.torch.load_file(path)
        except safetensors.SafetensorError as error:
            problem = f"{path} is cut short or damaged ({error}). Copy it again."
            raise TrapvineError(problem) from error
    refusal = TrapvineError(
        f"{path} is not a plain set of weights, or is damaged. A whole pickled or TorchScript "
        "model is refused, since loading one can run code. Save the weights with "
        "safetensors.torch.save_model(model, 'weights.safetensors'), or export to ONNX."
    )
    try:
        zipped = file_kind(path) == "zip"
        names = torch.serialization.get_unsafe_globals_in_checkpoint(path) if zipped else []
        with torch.serialization.safe_globals([(_Ignored, name) for name in names]):
            found = _state_dicts(torch.load(path, map_location="cpu", weights_only=True))
    except Exception as error:  # a damaged pickle raises errors of any class
        raise refusal from error
    if not found:
        raise refusal
    key = next((key for key in _USUAL_KEYS if key in found), None)
    if key is None and len(found) > 1:
        raise TrapvineError(
            f"{path} holds several sets of weights: {', '.join(found)}. Save the one that you mean."
        )
    if len(found) > 1:
        log.warning("%s holds %s. Taking %s.", path, ", ".join(found), key)
    return found[key or next(iter(found))]


class _Ignored:
    """Takes the place of a checkpoint's other objects, such as its arguments and numpy scores."""

    def __init__(self, *_: object) -> None: ...

    def __setstate__(self, _: object) -> None: ...


def _state_dicts(saved: object, key: str = "", depth: int = 3) -> dict[str, Weights]:
    """The mappings of names to tensors in a checkpoint, by where they lie."""
    if not (depth and isinstance(saved, Mapping) and all(isinstance(name, str) for name in saved)):
        return {}
    if all(isinstance(value, Tensor) for value in saved.values()):
        return {key: dict(saved)} if any(value.ndim for value in saved.values()) else {}
    return {
        place: weights
        for name, value in saved.items()
        for place, weights in _state_dicts(value, f"{key}.{name}".lstrip("."), depth - 1).items()
    }


def matched(network: nn.Module, weights: Mapping[str, Tensor], source: object) -> Weights:
    """`weights` under the names that `network` uses."""
    state = network.state_dict()

    # Dots are left out, since torchvision's older DenseNet files have more of them.
    def plain(name: str) -> str:
        return name.replace("_orig_mod.", "").replace(".", "")

    # DataParallel, Lightning and the like put a prefix before every name.
    given = {name.replace("_orig_mod.", ""): value for name, value in weights.items()}
    first = next(iter(state), "").replace("_orig_mod.", "")
    prefixes = ["", *(name.removesuffix(first) for name in given if name.endswith(f".{first}"))]
    prefix = max(prefixes, key=lambda start: sum(start + name in given for name in state))
    ours = {plain(name): name for name in state}
    found = {}
    for name, value in given.items():
        if name.startswith(prefix):
            name = name.removeprefix(prefix)
            found[name if name in state else ours.get(plain(name), name)] = value
    if outside := [name for name in given if not name.startswith(prefix)]:
        log.warning("Taking %s* from %s, and leaving out %s.", prefix, source, outside[:3])
    # Older files lack batch norm's counter, and a shared tensor may be saved under one name.
    filled = {state[name].data_ptr() for name in found.keys() & state.keys()} - {0}
    missing = {name for name, value in state.items() if value.data_ptr() not in filled}
    odd = (found.keys() - state.keys()) | (missing - found.keys())
    if odd := {name for name in odd if not name.endswith("num_batches_tracked")}:
        raise TrapvineError(
            f"The weights in {source} do not match the architecture: "
            f"{', '.join(sorted(odd)[:3])} are on one side only."
        )
    return {name: value for name, value in found.items() if name in state}


def fill(
    network: nn.Module,
    weights: Mapping[str, Tensor],
    source: object,
    outputs: int | None = None,
    classes: int | None = None,
) -> None:
    """Copy `weights` into `network`, which may be on the meta device.

    A layer with `outputs` rows may have another number in `weights`. If that is `classes`, they
    become its first rows, and otherwise the layer stays as it is.
    """
    state, found = network.state_dict(), matched(network, weights, source)
    for name, given in found.items():
        value = state[name]
        if given.shape == value.shape:
            found[name] = given.to(value.dtype)
        elif given.shape[1:] == value.shape[1:] and value.shape[:1] == (outputs,):
            found[name] = torch.cat([given, value[classes:]]) if len(given) == classes else value
        else:
            raise TrapvineError(
                f"The weights in {source} do not match the architecture, the images or the "
                f"classes: {name} is {list(given.shape)}, not {list(value.shape)}."
            )
    network.load_state_dict(found, False, assign=any(each.is_meta for each in state.values()))
