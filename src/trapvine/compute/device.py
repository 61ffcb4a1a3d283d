"""Choose the device that a job runs on."""

import ctypes
import fcntl
import importlib.util
import os
import platform
import shutil
import tempfile
from pathlib import Path

import torch

from trapvine.core.errors import TrapvineError

GPU_LOCKS = Path(".snakemake/gpu-locks")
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
