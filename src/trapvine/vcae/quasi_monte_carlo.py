"""Total correlation and KL with standard errors, where a grid is too coarse or too large."""

from dataclasses import dataclass

import numpy as np
import pyvinecopulib as pv
from scipy.stats import qmc

from trapvine.config.vcae import MAX_LATENT
from trapvine.core.errors import TrapvineError
from trapvine.vcae.grid import require_comparable

# Independent scrambles of the Sobol sequence; their spread gives the standard error.
_SCRAMBLES = 16


@dataclass(frozen=True)
class QmcResult:
    total_correlation: float
    total_correlation_se: float
    # KL(vine || other); None without `other`.
    kl: float | None = None
    kl_se: float | None = None


def estimate_qmc(
    vine: pv.Vinecop, samples: int = 2**16, seed: int = 0, *, other: pv.Vinecop | None = None
) -> QmcResult:
    """Average over quasi-random draws from `vine`; `samples` is rounded up to a power of two."""
    require_comparable([vine] if other is None else [vine, other])
    if vine.dim > MAX_LATENT:
        raise TrapvineError(f"The vine has {vine.dim} dimensions; the limit is {MAX_LATENT}.")
    exponent = int(np.ceil(np.log2(max(samples / _SCRAMBLES, 1))))
    rng = np.random.default_rng(seed)
    means = []
    for _ in range(_SCRAMBLES):
        draws = vine.inverse_rosenblatt(qmc.Sobol(vine.dim, rng=rng).random_base2(exponent))
        own = vine.logpdf(draws).mean()
        means.append([own] if other is None else [own, own - other.logpdf(draws).mean()])
    errors = np.std(means, axis=0, ddof=1) / np.sqrt(_SCRAMBLES)
    return QmcResult(*np.column_stack([np.mean(means, axis=0), errors]).ravel().tolist())
