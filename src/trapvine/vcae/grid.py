"""Total correlation, KL and pairwise marginals on a full grid that is never held in memory."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pyvinecopulib as pv

from trapvine.config.vcae import grid_objection
from trapvine.core.errors import TrapvineError
from trapvine.vcae.block_density import Block, BlockDensity, Edge, read_edges

# Larger blocks fall out of the CPU's cache.
_BLOCK_POINTS = 300_000
# Bounds on a block's memory for each point: interpolation weights and sums, and each edge's cache.
_BYTES_PER_POINT, _BYTES_PER_EDGE = 512, 24
# Densities below exp(-80) add nothing to a sum, and would be slow subnormal numbers.
_LOWEST_LOG_DENSITY = -80

Pair = tuple[int, int]


@dataclass(frozen=True)
class GridResult:
    # The grid mean of c log c, for the copula density c: what the VCAE paper calls entropy.
    total_correlation: float
    # The grid mean of c log(c / c_other); None without `other`.
    kl: float | None
    # The grid mean of c. It tends to 1 as the grid gets finer.
    mass: float
    # For variables i < j, the mean of c over all other axes. Rows follow variable i.
    marginals: dict[Pair, np.ndarray]
    # The coordinates on each axis: the midpoints of equal cells.
    axis: np.ndarray


def evaluate_grid(
    vine: pv.Vinecop,
    points: int = 50,
    memory_mb: float = 512,
    *,
    other: pv.Vinecop | None = None,
    threads: int = 1,
) -> GridResult:
    """Evaluate `vine` on `points` an axis, within `memory_mb`; `kl` is KL(vine || other)."""
    vines = [vine] if other is None else [vine, other]
    require_comparable(vines)
    if objection := grid_objection(points, vine.dim):
        raise TrapvineError(f"{objection}. Use fewer points, or trapvine.estimate_qmc.")
    if threads < 1:
        raise TrapvineError(f"threads is {threads}, and must be at least 1.")
    edges = [read_edges(each) for each in vines]
    order = _axis_order(edges[0], vine.dim)
    axis = (np.arange(points) + 0.5) / points
    block_points = _block_points(vine.dim, points, sum(map(len, edges)), memory_mb, threads)

    def work(worker: int) -> _Sums:
        sums = _Sums(vine.dim, points)
        densities = [BlockDensity(each, axis, order, block_points) for each in edges]
        for block in itertools.islice(
            _blocks(vine.dim, points, block_points), worker, None, threads
        ):
            sums.add(block, *(density(block) for density in densities))
        return sums

    with ThreadPoolExecutor(threads) as pool:
        parts = list(pool.map(work, range(threads)))
    size = points**vine.dim
    marginals = {}
    for pair in parts[0].marginals:
        mean = np.sum([part.marginals[pair] for part in parts], axis=0) * (points**2 / size)
        row, column = (order[position] for position in pair)
        marginals[min(row, column), max(row, column)] = mean if row < column else mean.T
    return GridResult(
        total_correlation=sum(part.own for part in parts) / size,
        kl=None if other is None else sum(part.relative for part in parts) / size,
        mass=float(marginals[0, 1].mean()),
        marginals=dict(sorted(marginals.items())),
        axis=axis,
    )


def require_comparable(vines: list[pv.Vinecop]) -> None:
    if len({vine.dim for vine in vines}) > 1:
        raise TrapvineError(f"The vines have {vines[0].dim} and {vines[1].dim} dimensions.")
    if any(vine.dim < 2 or "d" in vine.var_types for vine in vines):
        raise TrapvineError("A vine needs two or more variables, all of them continuous.")


def _axis_order(edges: list[Edge], dimensions: int) -> list[int]:
    """The variables that most edges share go first, so that blocks recompute the least."""
    uses = Counter(variable for edge in edges for variable in edge.variables)
    ends = [edges[-1].first, edges[-1].second] if edges else []
    return sorted(set(range(dimensions)) - set(ends), key=lambda variable: -uses[variable]) + ends


def _block_points(dimensions: int, points: int, edges: int, memory_mb: float, threads: int) -> int:
    marginal_bytes = 8 * math.comb(dimensions, 2) * points**2 * (threads + 3)
    spare = (memory_mb * 1e6 - marginal_bytes) / threads
    block_points = int(spare / (_BYTES_PER_POINT + _BYTES_PER_EDGE * edges))
    if block_points < 256:
        raise TrapvineError(
            f"{memory_mb:g} MB is too little for {points} points an axis. "
            "Raise memory_mb, or use fewer points."
        )
    return min(block_points, _BLOCK_POINTS)


def _blocks(dimensions: int, points: int, limit: int) -> Iterator[Block]:
    """Tile the grid with blocks of at most `limit` points, whole along the last axes."""
    axes: list[list[slice]] = []
    for _ in range(dimensions):
        step = max(1, min(points, limit))
        starts = range(0, points, step)
        axes.insert(0, [slice(start, min(start + step, points)) for start in starts])
        limit //= points
    return itertools.product(*axes)


class _Sums:
    def __init__(self, dimensions: int, points: int) -> None:
        self.own = self.relative = 0.0
        self.marginals = {
            pair: np.zeros((points, points))
            for pair in itertools.combinations(range(dimensions), 2)
        }

    def add(
        self, block: Block, log_density: np.ndarray, log_other: np.ndarray | None = None
    ) -> None:
        density = np.exp(np.maximum(log_density, _LOWEST_LOG_DENSITY))
        self.own += _dot(density, log_density)
        if log_other is not None:
            self.relative += _dot(density, log_density - log_other)
        # Three passes over the block leave arrays small enough for every marginal.
        *_, rows, columns = density.shape
        last = len(block) - 1
        row_sums = (density @ np.ones(columns, np.float32))[..., None].astype(float)
        column_sums = (np.ones(rows, np.float32) @ density)[..., None, :].astype(float)
        for (first, second), marginal in self.marginals.items():
            source = row_sums if second < last else column_sums if first < last - 1 else density
            others = tuple(axis for axis in range(last + 1) if axis not in (first, second))
            marginal[block[first], block[second]] += source.sum(others)


def _dot(left: np.ndarray, right: np.ndarray) -> float:
    # Short float32 sums, added up in float64, keep both speed and precision.
    length = math.prod(left.shape[-2:]) if left.ndim > 2 else left.shape[-1]
    return float(np.vecdot(left.reshape(-1, length), right.reshape(-1, length)).sum(dtype=float))
