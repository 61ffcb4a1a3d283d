"""Choose the device that a job runs on."""

import ctypes
import fcntl
import importlib.util
import os
import platform
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

import torch

from trapvine.core.errors import TrapvineError
from trapvine.core.progress import log

GPU_LOCKS = Path(".snakemake/gpu-locks")
# NVIDIA's on Linux and under WSL, and AMD's.
_DRIVERS = Path("/dev/nvidiactl"), Path("/usr/lib/wsl/lib/libcuda.so"), Path("/dev/kfd")
_CHECK_THE_DRIVER = "Check the driver, CUDA_VISIBLE_DEVICES and that torch is a CUDA build"
_CHECK_THE_BUILD = "Check that it is free and that this build of torch supports it"
# A minute or more of training, which is about what compiling takes.
_IMAGES_THAT_REPAY = 2_000_000
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


def choose_device(preference: str) -> torch.device:
    """The device for `auto`, `cpu` or `cuda`. On a GPU, results are computed in full float32.

    `auto` falls back to the CPU, with a warning if there is a GPU that it cannot use.
    """
    if preference == "cpu":
        return torch.device("cpu")
    problem, advice = f"torch {torch.__version__} sees none", _CHECK_THE_DRIVER
    candidates = list(range(torch.cuda.device_count())) if torch.cuda.is_available() else []
    present = bool(candidates) or any(path.exists() for path in _DRIVERS)
    while candidates:
        device = torch.device("cuda", claim_gpu(candidates, GPU_LOCKS))
        try:
            _run_kernels(device)
        except RuntimeError as error:
            cause = str(error).partition("\n")[0]
            problem, advice = f"{device} cannot run a kernel ({cause})", _CHECK_THE_BUILD
            candidates.remove(device.index)
            if candidates:
                log.warning("Trying another GPU: %s.", problem)
            continue
        torch.backends.cudnn.allow_tf32 = False
        torch.cuda.set_device(device)  # for libraries that say just "cuda"
        return device
    granted = os.environ.get("SLURM_JOB_GPUS") or os.environ.get("SLURM_STEP_GPUS")
    explanation = f"{problem}. {advice}, or set compute.device to cpu."
    if preference == "cuda" or granted:
        raise TrapvineError(f"This job should run on a GPU, but {explanation}")
    if present:
        log.warning("Running on the CPU. This machine has a GPU, but %s", explanation)
    elif torch.backends.mps.is_available():
        log.warning("Running on the CPU: trapvine does not use Apple's GPU.")
    return torch.device("cpu")


def _run_kernels(device: torch.device) -> float:
    """torch lists a GPU even if it has no kernels for it. cuDNN and cuBLAS bring their own."""
    ones = torch.ones(1, 1, 2, 2, device=device)
    return torch.conv2d(ones @ ones, ones).item()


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


def claim_gpu(candidates: Sequence[int], locks: Path) -> int:
    """The GPU that the fewest jobs hold. The claim ends with the process, however it ends."""
    if len(candidates) == 1:
        return candidates[0]
    folder = locks / os.uname().nodename
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "choosing").open("w") as turn:
        fcntl.flock(turn, fcntl.LOCK_EX)
        gpu = min(candidates, key=lambda gpu: sum(map(_is_held, folder.glob(f"{gpu}-*"))))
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
