"""Choose the device that a job runs on, and get data to it."""

import ctypes
import fcntl
import importlib.util
import os
import platform
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from trapvine.errors import TrapvineError
from trapvine.runtime.progress import log

GPU_LOCKS = Path(".snakemake/gpu-locks")
# Larger training splits stay on disk, and are read a batch at a time.
RESIDENT_BYTES = 2**31
# A minute or more of training, which is about what compiling takes.
_IMAGES_THAT_REPAY = 2_000_000
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def choose_device(preference: str) -> torch.device:
    """The device for `auto`, `cpu` or `cuda`. On a GPU, results are computed in full float32."""
    if preference == "cpu":
        return torch.device("cpu")
    if not torch.cuda.is_available():
        granted = os.environ.get("SLURM_JOB_GPUS") or os.environ.get("SLURM_STEP_GPUS")
        if preference == "cuda" or granted:
            raise TrapvineError(
                f"This job should run on a GPU, but torch {torch.__version__} sees none. Check the "
                "driver, CUDA_VISIBLE_DEVICES and that torch is a CUDA build, or set "
                "compute.device to cpu."
            )
        return torch.device("cpu")
    torch.backends.cudnn.allow_tf32 = False
    device = torch.device("cuda", claim_gpu(torch.cuda.device_count(), GPU_LOCKS))
    torch.cuda.set_device(device)  # for libraries that say just "cuda"
    return device


def reuse_freed_memory() -> None:
    """Stop glibc from returning each batch's memory to the system, only to fault it in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 2**25)  # its maximum
        mallopt(_M_TRIM_THRESHOLD, 2**29)


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware itself multiplies in bfloat16. Emulating it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.cpu._is_avx512_bf16_supported()


def without_autocast(device: torch.device) -> AbstractContextManager[Any]:
    # Leaving it costs as much as a small layer, even where it is off.
    if torch.is_autocast_enabled(device.type):
        return torch.autocast(device.type, enabled=False)
    return nullcontext()


def repays_compiling(device: torch.device, images: int) -> bool:
    """For a long run on a GPU, if the compilers are there. On a CPU it gained nothing."""
    long_on_gpu = device.type == "cuda" and images >= _IMAGES_THAT_REPAY
    return long_on_gpu and bool(importlib.util.find_spec("triton") and shutil.which("gcc"))


def claim_gpu(count: int, locks: Path) -> int:
    """The GPU that the fewest jobs hold. The claim ends with the process, however it ends."""
    if count == 1:
        return 0
    folder = locks / os.uname().nodename
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "choosing").open("w") as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        gpu = min(range(count), key=lambda gpu: sum(map(_is_held, folder.glob(f"{gpu}-*"))))
        claim, _ = tempfile.mkstemp(prefix=f"{gpu}-", dir=folder)  # never closed
        fcntl.flock(claim, fcntl.LOCK_EX)
    return gpu


def _is_held(claim: Path) -> bool:
    with claim.open("w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    claim.unlink()
    return False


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
