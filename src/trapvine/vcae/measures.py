"""The numbers of Table I for one condition."""

import itertools
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyvinecopulib as pv
from scipy.stats import differential_entropy

from trapvine.vcae.grid import evaluate_grid
from trapvine.vcae.quasi_monte_carlo import estimate_qmc
from trapvine.vcae.vine import LatentDensity

_PLOTTED_DIMENSIONS, _PLOTTED_POINTS = 5, 25
_SHIFT_SAMPLES = 2**14


def measure(
    latents: np.ndarray,
    vine: pv.Vinecop,
    aligned: pv.Vinecop,
    baseline: pv.Vinecop,
    points: int | None,
    memory_mb: int,
    seed: int,
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """The measures, and pairwise copula densities named "i-j". Each KL is KL(baseline || this)."""
    own = estimate_qmc(vine, seed=seed)
    apart = estimate_qmc(baseline, seed=seed, other=vine)
    margins = differential_entropy(latents.astype(float))
    measures = {
        "grid_points": points,
        "total_correlation": own.total_correlation,
        "kl": apart.kl,
        "total_correlation_qmc": own.total_correlation,
        "total_correlation_se": own.total_correlation_se,
        "kl_qmc": apart.kl,
        "kl_se": apart.kl_se,
        "kl_aligned": estimate_qmc(baseline, seed=seed, other=aligned).kl,
        # Sklar's theorem: the margins' entropies, less what they share.
        "entropy": float(margins.sum()) - own.total_correlation,
    }
    if points is None:
        marginals = _sampled_marginals(vine, seed)
    else:
        grid = evaluate_grid(vine, points, memory_mb)
        marginals = grid.marginals
        measures["total_correlation"] = grid.total_correlation
        same = vine.to_json() == baseline.to_json()
        measures["kl"] = 0.0 if same else evaluate_grid(baseline, points, memory_mb, other=vine).kl
    return measures, {f"{i}-{j}": density for (i, j), density in marginals.items()}


def measure_shift(
    encoded: Mapping[str, np.ndarray], baseline: pv.Vinecop, families: str, seed: int
) -> dict[str, float | None]:
    """Two of those measures, for one condition's `latents` and `aligned`, without the grid."""
    own, aligned = (
        LatentDensity.fit(encoded[name], seed, families).copula for name in ("latents", "aligned")
    )
    return {
        "total_correlation": estimate_qmc(own, _SHIFT_SAMPLES, seed).total_correlation,
        "kl_aligned": estimate_qmc(baseline, _SHIFT_SAMPLES, seed, other=aligned).kl,
    }


def _sampled_marginals(vine: pv.Vinecop, seed: int) -> dict[tuple[int, int], np.ndarray]:
    draws = vine.sample(2**16, qrng=True, seeds=[seed])
    edges = np.linspace(0, 1, _PLOTTED_POINTS + 1)
    return {
        (i, j): np.histogram2d(draws[:, i], draws[:, j], [edges, edges], density=True)[0]
        for i, j in itertools.combinations(range(min(vine.dim, _PLOTTED_DIMENSIONS)), 2)
    }
