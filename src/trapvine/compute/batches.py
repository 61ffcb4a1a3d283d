"""Get images to a device, and work through them a batch at a time."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from trapvine.core.errors import TrapvineError
from trapvine.core.progress import log

# Larger training splits stay on disk, and are read a batch at a time.
RESIDENT_BYTES = 2**31


def pixel_source(
    images: np.ndarray, rows: np.ndarray, device: torch.device
) -> Callable[[Tensor], Tensor]:
    """A function from positions in `rows` to float images on `device`."""
    if device.type != "cpu" and len(rows) * images[0].size <= RESIDENT_BYTES:
        resident = torch.from_numpy(images[rows]).to(device)
        return lambda positions: resident[positions] / 255
    images = np.asarray(images)  # a memory map's own indexing is slower
    return lambda positions: (
        torch.from_numpy(images[rows[positions.cpu().numpy()]]).to(device).float().div_(255)
    )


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
