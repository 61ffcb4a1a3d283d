"""A vine's log density on one block of a tensor grid.

An edge of tree t depends on t + 1 coordinates, so it is evaluated on those axes alone and
broadcast along the rest. Only the last edge needs every point.
"""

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
    """Call it with one slice of `axis` for each variable in `order`. Not for several threads."""

    def __init__(self, edges: Sequence[Edge], axis: np.ndarray, order: Sequence[int]) -> None:
        self._edges, self._axis = edges, axis
        self._position = {variable: position for position, variable in enumerate(order)}
        self._edge_over = {edge.variables: edge for edge in edges}
        self._cache: dict[tuple[str, frozenset[int]], tuple[Block, np.ndarray]] = {}

    def __call__(self, block: Block) -> np.ndarray:
        # Terms that are smaller than the block are summed among themselves first.
        sums: dict[tuple[int, ...], np.ndarray] = {}
        for edge in self._edges:
            term = self._evaluate("logpdf", edge, block)
            last_axes = term.shape[-2:]
            sums[last_axes] = sums[last_axes] + term if last_axes in sums else term
        total = np.zeros([len(self._axis[part]) for part in block], np.float32)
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
        """A function of the edge, kept for as long as the edge's own axes do not move."""
        key = (function, edge.variables)
        own_slices = tuple(block[self._position[variable]] for variable in edge.variables)
        if key not in self._cache or self._cache[key][0] != own_slices:
            # Each argument varies along its own variable's axis, and not along the other's.
            ends = [self._position[edge.first], self._position[edge.second]]
            first, second = (
                np.moveaxis(self._uniform(end, edge.given, block), ends, (-2, -1))
                for end in (edge.first, edge.second)
            )
            outer = evaluate_outer(edge.copula, function, first[..., 0], second[..., 0, :])
            self._cache[key] = own_slices, np.moveaxis(outer, (-2, -1), ends)
        return self._cache[key][1]
