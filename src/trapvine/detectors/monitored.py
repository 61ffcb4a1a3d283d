"""The monitor's test for near queries, as a live detector that a study can attack."""

from dataclasses import astuple
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from trapvine.detectors.detector import Detector
from trapvine.detectors.near_queries import NearTest, digests, evidence_needed, sketches

if TYPE_CHECKING:
    from trapvine.data.dataset import Dataset

# An attack counts as detected only if the alarm rings within so many distinct queries.
QUERIES_JUDGED = 50
_WINDOW = 20


class Monitored(Detector):
    """Flags no single image, and rings at a chain of near queries."""

    live = True
    tolerates_rounding = True

    def fit(self, data: "Dataset", seed: int) -> None:
        test = NearTest.calibrated(data, _WINDOW)
        self.state["near_test"] = torch.tensor(astuple(test), device=self.model.device)

    def stream_margins(self, distances: np.ndarray) -> np.ndarray:
        """From what `QueryDistances` recorded: above 0 for each attack that rang the alarm."""
        radius, near_rate, window = self.state["near_test"].tolist()
        test, evidence = NearTest(radius, near_rate, round(window)), np.zeros(distances.shape[:2])
        for chain, near in zip(evidence, distances < radius, strict=True):
            for query in np.flatnonzero(near.any(1)):
                lags = query - np.flatnonzero(near[query])
                lags = lags[lags <= test.window]
                chain[query] = test.evidence(chain[:query].tolist(), lags.tolist())
        return (evidence - [evidence_needed(1 + query) for query in range(QUERIES_JUDGED)]).max(1)


class QueryDistances:
    """Records how far each attack's first queries lie from its earlier ones.

    It knows no radius, so a new calibration reruns no attack.
    """

    def __init__(self, count: int) -> None:
        self._sketches: list[dict[bytes, np.ndarray]] = [{} for _ in range(count)]

    def __call__(self, images: Tensor, logits: Tensor, rows: Tensor | None) -> None:
        asked = self._sketches if rows is None else [self._sketches[row] for row in rows.tolist()]
        if all(len(seen) == QUERIES_JUDGED for seen in asked):
            return
        pixels = images.float().numpy(force=True)
        for seen, digest, sketch in zip(asked, digests(pixels), sketches(pixels), strict=True):
            if len(seen) < QUERIES_JUDGED:
                seen.setdefault(digest, sketch)

    def results(self) -> dict[str, Tensor]:
        """By image, query and earlier query. All other entries are infinite."""
        distances = np.full((len(self._sketches), QUERIES_JUDGED, QUERIES_JUDGED), np.inf, "f2")
        for own, seen in zip(distances, self._sketches, strict=True):
            if seen:
                vectors, pairs = np.stack(list(seen.values())), np.tril_indices(len(seen), -1)
                own[pairs] = np.sqrt(np.maximum(2 - 2 * (vectors @ vectors.T)[pairs], 0))
        return {"query_distances": torch.from_numpy(distances)}
