"""A pair copula on every combination of two lists of arguments.

A TLL density is a bilinear interpolation between knots, so on such a grid it and its integrals
are products of small matrices. Other families go through pyvinecopulib, point by point.
"""

import functools

import numpy as np
import pyvinecopulib as pv
from scipy.special import ndtr

# How pyvinecopulib evaluates a TLL pair: its knots, and its bounds on input and output.
_KNOT_RANGE = 3.25
_MARGIN = 1e-10
_DENSITY_FLOOR = 1e-20


def evaluate_outer(
    copula: pv.Bicop, function: str, first: np.ndarray, second: np.ndarray
) -> np.ndarray:
    """`logpdf` (float32), `hfunc1` or `hfunc2`: (..., n) and (..., m) give (..., n, m)."""
    if copula.family != pv.families.tll:
        pair = np.stack(np.broadcast_arrays(first[..., None], second[..., None, :]))
        points, shape = pair.reshape(2, -1).T, pair.shape[1:]
        if function == "logpdf":
            return np.log(copula.pdf(points)).astype(np.float32).reshape(shape)
        return getattr(copula, function)(points).reshape(shape)
    if function == "logpdf":
        return _log_density(copula.parameters, first, second)
    if function == "hfunc1":
        return _conditional(copula.parameters, first, second)
    return _conditional(copula.parameters.T, second, first).swapaxes(-2, -1)


def _log_density(values: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    # Values far below the floor would only make for slow subnormal arithmetic.
    values = np.where(values < 1e-8 * _DENSITY_FLOOR, 0, values).astype(np.float32)
    rows, columns = (_weights(u, len(values), np.float32) for u in (first, second))
    density = (rows.reshape(-1, len(values)) @ values).reshape(rows.shape) @ columns.swapaxes(
        -2, -1
    )
    return np.log(np.maximum(density, _DENSITY_FLOOR, out=density), out=density)


def _conditional(values: np.ndarray, given: np.ndarray, free: np.ndarray) -> np.ndarray:
    """The density's integral along its second argument up to `free`, over the whole integral."""
    count = len(values)
    widths = np.diff(_knots(count))
    # Each knot's weight in the integral up to each knot, by the trapezoid rule.
    cells = widths[:, None] * (np.eye(count - 1, count) + np.eye(count - 1, count, 1)) / 2
    whole_cells = np.vstack([np.zeros(count), cells.cumsum(0)])
    cell, share = _locate(free, count)
    areas, each = whole_cells[cell], np.arange(free.size)
    areas[each, cell] += widths[cell] * (share - share**2 / 2)
    areas[each, cell + 1] += widths[cell] * share**2 / 2
    rows = _weights(given, count, np.float64) @ values
    rows /= (rows @ whole_cells[-1])[..., None]
    return rows @ areas.reshape(*free.shape, count).swapaxes(-2, -1)


def _weights(u: np.ndarray, count: int, dtype: type) -> np.ndarray:
    """For each value, its linear interpolation weights on the `count` knots."""
    cell, share = _locate(u, count)
    cell += np.arange(0, u.size * count, count)
    weights: np.ndarray = np.zeros(u.size * count, dtype)
    weights[cell], weights[cell + 1] = 1 - share, share
    return weights.reshape(*u.shape, count)


def _locate(u: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """For each value, the knot below it, and its share of the way to the next."""
    place = np.interp(u.ravel().clip(_MARGIN, 1 - _MARGIN), _knots(count), np.arange(count))
    cell = place.astype(np.intp)
    return cell, place - cell


@functools.cache
def _knots(count: int) -> np.ndarray:
    knots = ndtr(np.linspace(-_KNOT_RANGE, _KNOT_RANGE, count))
    knots[[0, -1]] = 0, 1
    return knots
