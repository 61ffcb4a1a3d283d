"""The exact test of whether a candidate's hits avoid the trusted set."""

from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln


def log_p_of_tables(tables: np.ndarray) -> float:
    """Log of the chance of so few trusted hits, given the margins of every table.

    `tables[stratum, is trusted, is hit]` counts independent units. This is the exact form of the
    one-sided Cochran-Mantel-Haenszel test; with one stratum it is Fisher's.
    """
    trusted, hits, total = tables[:, 1].sum(1), tables[:, :, 1].sum(1), tables.sum((1, 2))
    fewest = (hits + trusted - total).clip(0)
    spare = int((tables[:, 1, 1] - fewest).sum())
    chances, log_scale = np.ones(1), 0.0
    for stratum in np.flatnonzero(np.minimum(hits, trusted) > fewest):
        drawn, marked, size = trusted[stratum], hits[stratum], total[stratum]
        counts = np.arange(fewest[stratum], min(drawn, marked) + 1)[: spare + 1]
        log_chances = (
            _log_choose(marked, counts)
            + _log_choose(size - marked, drawn - counts)
            - _log_choose(size, drawn)
        )
        chances = np.convolve(chances, np.exp(log_chances - log_chances.max()))[: spare + 1]
        peak = max(chances.max(), np.finfo(float).tiny)
        chances /= peak
        log_scale += log_chances.max() + np.log(peak)
    return min(0.0, log_scale + float(np.log(max(chances.sum(), 1))))


def _log_choose(size: int, count: np.ndarray | int) -> np.ndarray:
    return gammaln(size + 1) - gammaln(count + 1) - gammaln(size - count + 1)


@dataclass(frozen=True)
class Units:
    """Images gathered into independent units. A unit is hit if any of its images is."""

    of_image: np.ndarray
    # Twice the stratum, plus one if trusted, for each unit.
    cells: np.ndarray

    @classmethod
    def gather(cls, groups: np.ndarray, strata: np.ndarray, trusted: np.ndarray) -> "Units":
        cells = 2 * strata + trusted
        _, firsts, of_image = np.unique(
            groups * (cells.max() + 1) + cells, return_index=True, return_inverse=True
        )
        return cls(of_image, cells[firsts])

    def log_p(self, hits: np.ndarray) -> float:
        images, hit_images = np.bincount(self.of_image), np.bincount(self.of_image, hits)

        def per_cell(values: np.ndarray) -> np.ndarray:
            return np.bincount(self.cells, values, (self.cells.max() | 1) + 1).reshape(-1, 2)

        units, hit = per_cell(images > 0), per_cell(hit_images > 0)
        missed = units - hit
        # A larger unit has more chances of a hit. So the suspect's misses are also counted in
        # units of the trusted size, and the higher count, which gives the higher p, is used.
        trusted_size = (per_cell(images)[:, 1] / units[:, 1].clip(1)).clip(1)
        resized = per_cell(images * (hit_images == 0))[:, 0] / trusted_size
        missed[:, 0] = np.maximum(missed[:, 0], resized.round())
        return log_p_of_tables(np.stack([missed, hit], axis=2).astype(int))
