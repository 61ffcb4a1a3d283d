"""A vine's log density on one block of a tensor grid.

An edge of tree t depends on t + 1 coordinates, so it is evaluated on those axes alone and
broadcast along the rest. Only the last edge needs every point.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyvinecopulib as pv

from trapvine.vcae.pair_copula import evaluate_outer

Block = tuple[slice, ...]


@dataclass(frozen=True)
class Edge:
    first: int
    second: int
    given: frozenset[int]
    copula: pv.Bicop

    @property
    def variables(self) -> frozenset[int]:
        return self.given | {self.first, self.second}


def read_edges(vine: pv.Vinecop) -> list[Edge]:
    """The vine's edges, tree by tree, with variables counted from 0."""
    matrix, size = vine.matrix.astype(int) - 1, vine.dim
    return [
        Edge(
            int(matrix[size - 1 - column, column]),
            int(matrix[tree, column]),
            frozenset(matrix[:tree, column].tolist()),
            copula,
        )
        for tree, copulas in enumerate(vine.pair_copulas)
        for column, copula in enumerate(copulas)
    ]


class BlockDensity:
    """Call it with one slice of `axis` for each variable in `order`. Not for several threads.

    No array that it keeps has more than `limit` points.
    """

    def __init__(
        self, edges: Sequence[Edge], axis: np.ndarray, order: Sequence[int], limit: int
    ) -> None:
        self._edges, self._axis, self._limit = edges, axis, limit
        self._position = {variable: position for position, variable in enumerate(order)}
        self._edge_over = {edge.variables: edge for edge in edges}
        self._axes = {
            edge.variables: sorted(self._position[variable] for variable in edge.variables)
            for edge in edges
        }
        self._cache: dict[tuple[str, frozenset[int]], tuple[Block, np.ndarray]] = {}

    def __call__(self, block: Block) -> np.ndarray:
        # Terms that are smaller than the block are summed among themselves first.
        sums: dict[tuple[int, ...], np.ndarray] = {}
        for edge in self._edges:
            term = self._evaluate("logpdf", edge, block)
            last_axes = term.shape[-2:]
            sums[last_axes] = sums[last_axes] + term if last_axes in sums else term
        total = np.zeros([part.stop - part.start for part in block], np.float32)
        for term in sums.values():
            total += term
        return total

    def _uniform(self, variable: int, given: frozenset[int], block: Block) -> np.ndarray:
        """The distribution function of `variable`, conditional on `given`."""
        if not given:
            position = self._position[variable]
            shape = [-1 if other == position else 1 for other in range(len(block))]
            return self._axis[block[position]].reshape(shape)
        edge = self._edge_over[given | {variable}]
        return self._evaluate("hfunc2" if variable == edge.first else "hfunc1", edge, block)

    def _evaluate(self, function: str, edge: Edge, block: Block) -> np.ndarray:
        """A function of the edge on `block`, cut from a wider block that later ones can share."""
        key, axes = (function, edge.variables), self._axes[edge.variables]
        wide, values = self._cache.get(key, (None, None))
        if (
            wide is None
            or values is None
            or not all(
                wide[at].start <= block[at].start and block[at].stop <= wide[at].stop for at in axes
            )
        ):
            wide = self._widen(block, axes)
            values = self._compute(function, edge, wide)
            self._cache[key] = wide, values
        cut = [slice(None)] * len(block)
        for at in axes:
            cut[at] = slice(block[at].start - wide[at].start, block[at].stop - wide[at].start)
        return values[tuple(cut)]

    def _widen(self, block: Block, axes: list[int]) -> Block:
        wide, points = list(block), len(self._axis)
        size = math.prod(block[at].stop - block[at].start for at in axes)
        for at in reversed(axes):
            length = block[at].stop - block[at].start
            longest = max(length, min(points, self._limit * length // size))
            start = min(block[at].start, points - longest)
            wide[at], size = slice(start, start + longest), size // length * longest
        return tuple(wide)

    def _compute(self, function: str, edge: Edge, block: Block) -> np.ndarray:
        # Each argument varies along its own variable's axis, and not along the other's.
        ends = [self._position[edge.first], self._position[edge.second]]
        first, second = (
            np.moveaxis(self._uniform(end, edge.given, block), ends, (-2, -1))
            for end in (edge.first, edge.second)
        )
        outer = evaluate_outer(edge.copula, function, first[..., 0], second[..., 0, :])
        return np.ascontiguousarray(np.moveaxis(outer, (-2, -1), ends))
