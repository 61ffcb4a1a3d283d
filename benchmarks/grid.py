"""Time `evaluate_grid` beside `Vinecop.pdf` on the same points and threads.

python benchmarks/grid.py [--points 20 50] [--threads 1] [--vine results/.../vine.json]
"""

import argparse
import resource
import time
from pathlib import Path

import numpy as np
import pyvinecopulib as pv
from threadpoolctl import threadpool_limits

from trapvine import evaluate_grid
from trapvine.vcae.vine import LatentDensity, load_copula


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


def peak_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, nargs="+", default=[20, 50])
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--vine", type=Path, help="a vine.json; by default a synthetic TLL D-vine")
    arguments = parser.parse_args()
    vine = load_copula(arguments.vine) if arguments.vine else example_vine()
    threadpool_limits(1)  # both sides get their threads from --threads alone
    imports_mb = peak_mb()
    for points in arguments.points:
        start = time.perf_counter()
        ours = evaluate_grid(vine, points, threads=arguments.threads).total_correlation
        middle, extra_mb = time.perf_counter(), peak_mb() - imports_mb
        theirs = peer(vine, points, arguments.threads)
        our_time, their_time = middle - start, time.perf_counter() - middle
        print(
            f"{points}^{vine.dim}: trapvine {our_time:.2f} s, Vinecop.pdf {their_time:.1f} s, "
            f"{their_time / our_time:.0f}x; difference {abs(ours - theirs):.0e}; "
            f"{extra_mb:.0f} MB above the imports",
            flush=True,
        )
        if abs(ours - theirs) > 1e-5:
            raise SystemExit("The two disagree.")


if __name__ == "__main__":
    main()
