"""`evaluate_grid` beside `Vinecop.pdf` on the same points."""

import tracemalloc

import numpy as np
import pyvinecopulib as pv
import torch
from timing import Comparison, timed

from trapvine import evaluate_grid
from trapvine.vcae.vine import LatentDensity

_MEMORY_MB = 512


def compare(points: int) -> Comparison:
    vine, threads = example_vine(), torch.get_num_threads()
    seconds, ours = timed(lambda: evaluate_grid(vine, points, threads=threads).total_correlation)
    peer_seconds, theirs = timed(lambda: peer(vine, points, threads))
    tracemalloc.start()
    evaluate_grid(vine, points, threads=threads)
    megabytes = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    return Comparison(
        "A TLL D-vine's grid",
        f"{points}^{vine.dim} points",
        seconds,
        "`Vinecop.pdf`",
        peer_seconds,
        100 if points >= 50 else 2,
        f"they differ by {abs(ours - theirs):.0e}; {megabytes:.0f} MB of arrays",
        abs(ours - theirs) < 1e-5 and megabytes < _MEMORY_MB,
    )


def example_vine() -> pv.Vinecop:
    rng = np.random.default_rng(0)
    latents = rng.normal(size=(5000, 5)) @ (np.eye(5) + 0.3 * rng.normal(size=(5, 5)))
    latents[:, 1] += np.abs(latents[:, 3])
    return LatentDensity.fit(latents, 0).copula


def peer(vine: pv.Vinecop, points: int, threads: int) -> float:
    """The total correlation alone, in chunks of three whole axes."""
    axis = (np.arange(points) + 0.5) / points
    chunk = np.empty((points**3, vine.dim), order="F")
    chunk[:, -3:] = axis[np.indices([points] * 3).reshape(3, -1).T]
    total = 0.0
    for leading in np.ndindex(*[points] * (vine.dim - 3)):
        chunk[:, :-3] = axis[list(leading)]
        density = vine.pdf(chunk, num_threads=threads)
        total += density @ np.log(density)
    return total / points**vine.dim
