"""What a detector costs, in counts that are the same on every machine."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.flop_counter import flop_registry

from trapvine.detectors.detector import Detector


def describe_detector(detector: Detector) -> dict[str, Any]:
    """Its work on one image counts convolutions and matrix products, forward and backward."""
    model = detector.model
    images = torch.full((2, *model.shape), 0.5, device=model.device)
    with torch.no_grad():
        detector.margins(images)  # a first call may set things up
        with _Counter() as bare:
            model(images)
        with _Counter() as guarded:
            detector.margins(images)
    return {
        "detector": detector.name,
        "fitted_on": detector.options.get("attack"),
        "multiply_adds": guarded.flops // (2 * len(images)),
        "passes": guarded.flops / bare.flops if bare.flops else float("nan"),
        "state_bytes": sum(value.nbytes for value in detector.state.values()),
    }


class _Counter(TorchDispatchMode):
    """torch's own `FlopCounterMode` fails on a detector that takes gradients."""

    flops = 0

    def __torch_dispatch__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        if formula := flop_registry.get(getattr(func, "overloadpacket", None)):
            self.flops += formula(*args, **(kwargs or {}), out_val=result)
        return result
