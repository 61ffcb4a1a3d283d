"""What every query attack shows, on any model: a chain of images, each near an earlier one.

docs/monitor.md derives the bound on false alarms.
"""

import functools
import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import betaincinv

if TYPE_CHECKING:
    from trapvine.data.dataset import Dataset

# A monitor has two tests. Each can fail through an unlucky stream or an unlucky calibration
# sample, and the four chances add up to 1%.
LEVEL = 0.01 / 4
DIGEST_BYTES = 8

_FREQUENCIES = 12
# Images of less contrast than this are not stretched further.
_CONTRAST_FLOOR = 0.02
# However varied the data, clients whose images are more alike than it should not ring.
_LARGEST_RADIUS = 0.5
_CALIBRATION_IMAGES, _IMAGES_PER_NEIGHBOUR = 4000, 500
# So that a burst of five similar photos does not ring.
_MOST_EVIDENCE_PER_LINK = 2.0
_BATCH = 128


def digests(images: np.ndarray) -> list[bytes]:
    """To recognise exact retries. An attacker must not be able to forge one."""
    return [hashlib.sha256(image).digest()[:DIGEST_BYTES] for image in np.ascontiguousarray(images)]


def sketches(images: np.ndarray) -> np.ndarray:
    """A unit vector for each float image (NCHW): its lowest spatial frequencies in grey, whitened.

    Noise finer than those frequencies hardly moves it, and nor do brightness and contrast.
    """
    count, channels, height, width = images.shape
    down, across, weights = _transform(channels, height, width)
    spectra = down @ (images.reshape(count, channels * height, width) @ across)
    vectors = spectra.reshape(count, len(weights)) * weights
    vectors[:, 0] = _CONTRAST_FLOOR  # in place of the mean brightness
    return vectors / np.sqrt(np.vecdot(vectors, vectors))[:, None]


@functools.cache
def _transform(channels: int, height: int, width: int) -> tuple[np.ndarray, ...]:
    """The two sides of a discrete cosine transform, and a weight for each coefficient."""

    def cosines(side: int) -> np.ndarray:
        frequencies = np.arange(min(_FREQUENCIES, side))[:, None]
        waves = np.cos(np.pi * frequencies * (np.arange(side) + 0.5) / side)
        return waves * np.where(frequencies, math.sqrt(2), 1) / side

    down, across = cosines(height), cosines(width)
    # A natural image's amplitudes fall as 1 / frequency. Undoing that sets images further apart.
    weights = np.hypot(*np.ogrid[: len(down), : len(across)]).ravel() / 4
    parts = np.tile(down, channels) / channels, across.T, weights
    return tuple(np.ascontiguousarray(part, np.float32) for part in parts)


def rate_bound(hits: float, count: int) -> float:
    """The Clopper-Pearson upper confidence bound, which fails with a chance of `LEVEL`."""
    return float(betaincinv(hits + 1, count - hits, 1 - LEVEL)) if hits < count else 1.0


@dataclass(frozen=True)
class NearTest:
    # Two queries are near if their sketches are less than this far apart.
    radius: float
    # A bound on the chance that an honest query is near any one given image.
    near_rate: float
    # How many of the latest distinct queries a new one is compared with.
    window: int

    @classmethod
    def calibrated(cls, data: "Dataset", window: int) -> "NearTest":
        """The largest radius within which no image has more than 0.2% of the others."""
        # No model is involved, so training images serve as well as calibration images.
        rows = np.concatenate([data.split("train"), data.split("calibration")])
        rows = np.sort(np.random.default_rng(0).permutation(rows)[:_CALIBRATION_IMAGES])
        distinct: dict[bytes, np.ndarray] = {}
        for start in range(0, len(rows), _BATCH):
            images = data.floats(rows[start : start + _BATCH])
            distinct.update(zip(digests(images), sketches(images), strict=True))
        sample = np.stack(list(distinct.values()))
        # Each image is its own nearest neighbour, and is not counted.
        rank = min(max(len(sample) // _IMAGES_PER_NEIGHBOUR, 2), len(sample) - 1)
        similarity = max(
            np.partition(sample[start : start + _BATCH] @ sample.T, -1 - rank)[:, -1 - rank].max()
            for start in range(0, len(sample), _BATCH)
        )
        radius = min(math.sqrt(max(2 - 2 * similarity, 0)), _LARGEST_RADIUS)
        return cls(radius, rate_bound(rank - 1, len(sample) - 1), window)

    def evidence(self, earlier: Sequence[float], lags: Sequence[int]) -> float:
        """The log e-value of the best chain that ends in a new query.

        `earlier` holds that value for the queries before it, and `lags` says how many queries
        back the near ones are, up to `window`.
        """
        links = self._link_evidence
        return max([0.0, *(earlier[-lag] + links[lag - 1] for lag in lags)])

    @functools.cached_property
    def _link_evidence(self) -> list[float]:
        """By lag. An honest image's links to later queries have e-values with a mean sum of 1."""
        shares = 1 / np.arange(1, self.window + 1)
        evidence = np.log(shares / shares.sum() / self.near_rate)
        return np.minimum(evidence, _MOST_EVIDENCE_PER_LINK).tolist()


def start_weight(position: int) -> float:
    """The share of `LEVEL` for evidence that starts at query 1, 2, ... These sum to 1."""
    return 1 / (position * (position + 1))


def evidence_needed(position: int) -> float:
    return -math.log(LEVEL * start_weight(position))
