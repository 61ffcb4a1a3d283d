"""When to compute in low precision (bfloat16), and how to stay out of it."""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch

# The switches that let float32 products be rounded to TensorFloat-32 or bfloat16. They hold for
# the whole process, so the first thread to enter sets them and the last to leave restores them.
_CUDNN: Any = torch.backends.cudnn
_MKLDNN: Any = torch.backends.mkldnn
_GPU_SWITCHES = _CUDNN.conv, _CUDNN.rnn, torch.backends.cuda.matmul
_CPU_SWITCHES = _MKLDNN.conv, _MKLDNN.matmul
_lock = threading.Lock()
_entered: list[torch.device] = []
_changed: list[tuple[Any, str]] = []


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware itself multiplies in bfloat16. Emulating it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def without_autocast(device: torch.device) -> AbstractContextManager[Any]:
    # Leaving it costs as much as a small layer, even where it is off.
    if torch.is_autocast_enabled(device.type):
        return torch.autocast(device.type, enabled=False)
    return nullcontext()


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Compute in true float32, whatever autocast or TensorFloat-32 settings the caller has."""
    with _lock:
        _entered.append(device)
        for switch in _CPU_SWITCHES if device.type == "cpu" else _GPU_SWITCHES:
            if switch.fp32_precision in ("tf32", "bf16"):
                _changed.append((switch, switch.fp32_precision))
                switch.fp32_precision = "ieee"
    try:
        with without_autocast(device):
            yield
    finally:
        with _lock:
            _entered.remove(device)
            while _changed and not _entered:
                switch, precision = _changed.pop()
                switch.fp32_precision = precision
