"""Find backdoors in image data, and catch adversarial inputs to a classifier."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trapvine.audit.classifier.opening import audit_classifier
    from trapvine.audit.dataset.result import audit_dataset
    from trapvine.core.errors import TrapvineError
    from trapvine.deploy.guard import Guard
    from trapvine.deploy.monitor import Monitor
    from trapvine.evaluation.robustness import evaluate
    from trapvine.vcae.grid import evaluate_grid
    from trapvine.vcae.quasi_monte_carlo import estimate_qmc

__all__ = [
    "Guard",
    "Monitor",
    "TrapvineError",
    "audit_classifier",
    "audit_dataset",
    "estimate_qmc",
    "evaluate",
    "evaluate_grid",
]

_HOMES = {
    "Guard": "trapvine.deploy.guard",
    "Monitor": "trapvine.deploy.monitor",
    "TrapvineError": "trapvine.core.errors",
    "audit_classifier": "trapvine.audit.classifier.opening",
    "audit_dataset": "trapvine.audit.dataset.result",
    "estimate_qmc": "trapvine.vcae.quasi_monte_carlo",
    "evaluate": "trapvine.evaluation.robustness",
    "evaluate_grid": "trapvine.vcae.grid",
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that planning a workflow does not pay for torch.
    if name not in _HOMES:
        raise AttributeError(f"module 'trapvine' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
