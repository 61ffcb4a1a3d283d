"""Get images to a device, and work through them a batch at a time."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from trapvine.core.errors import TrapvineError
from trapvine.core.progress import log

# Larger training splits stay on disk, and are read a batch at a time.
RESIDENT_BYTES = 2**31
_VALUES_PER_BATCH = 2**20


def to_device(tensor: Tensor, device: torch.device) -> Tensor:
    """Copy from the CPU without waiting for the work that is queued on `device`."""
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


def pixel_source(
    images: np.ndarray, rows: np.ndarray, device: torch.device
) -> Callable[[Tensor], Tensor]:
    """A function from positions in `rows`, on the CPU, to float images on `device`."""
    if device.type != "cpu" and len(rows) * images[0].size <= RESIDENT_BYTES:
        resident = torch.from_numpy(images[rows]).to(device)
        return lambda positions: resident[to_device(positions, device)] / 255
    images = np.asarray(images)  # a memory map's own indexing is slower
    return lambda positions: (
        to_device(torch.from_numpy(images[rows[positions.numpy()]]), device).float().div_(255)
    )


def map_batches(function: Callable[[Any], Any], inputs: Any, batch_size: int = 0) -> Tensor:
    """`in_batches` for one array or tensor in and one out. A batch is about a million values."""
    size = batch_size or max(1, _VALUES_PER_BATCH // math.prod(inputs.shape[1:]))

    def work(part: slice) -> dict[str, Tensor]:
        return {"outputs": torch.as_tensor(function(inputs[part]))}

    return in_batches(work, len(inputs), size)["outputs"]


def in_batches(
    work: Callable[[slice], dict[str, Tensor]], count: int, batch_size: int
) -> dict[str, Tensor]:
    """Join the results of `work` over `count` images, halving the batch when memory runs out.

    The result's `batch_size` holds, for each image, the batch size that was used.
    """

    def parts() -> Iterator[dict[str, Tensor]]:
        start, size = 0, batch_size
        while start < count:
            stop = min(start + size, count)
            try:
                part = {name: value.cpu() for name, value in work(slice(start, stop)).items()}
            except torch.OutOfMemoryError:
                if stop - start == 1:
                    raise TrapvineError("Even one image does not fit in GPU memory.") from None
                size = (stop - start) // 2
                log.warning("Out of GPU memory; going on with batches of %d.", size)
                continue
            yield {**part, "batch_size": torch.full((stop - start,), size)}
            start = stop

    if len(done := list(parts())) == 1:
        return done[0]
    return {name: torch.cat([part[name] for part in done]) for name in done[0]}
