"""Record an attack's queries, so that live detectors can be scored on them afterwards."""

from typing import Protocol

import torch
from torch import Tensor

from trapvine.models.classifier import Classifier
from trapvine.models.signals import entropy, real_prediction, trap_margin


class Recorder(Protocol):
    """An observer of one batch's queries, whose results are stored with the attacked images."""

    def __call__(self, images: Tensor, logits: Tensor, rows: Tensor | None) -> None: ...

    def results(self) -> dict[str, Tensor]:
        """Named tensors with one row for each image."""


class QueryLog:
    """A recorder that counts each image's queries, and keeps the peaks of their signals."""

    def __init__(self, model: Classifier, count: int) -> None:
        self._classes = len(model.classes)
        self._signals = {"entropy": entropy, **({"trap": trap_margin} if model.trap else {})}
        self.queries = torch.zeros(count, dtype=torch.long, device=model.device)
        # By image and by the query's predicted class, since thresholds can depend on that.
        self.peaks = {
            name: torch.full((count, self._classes), -torch.inf, device=model.device)
            for name in self._signals
        }

    @torch.no_grad()
    def __call__(self, images: Tensor, logits: Tensor, rows: Tensor | None) -> None:
        if rows is None:
            if len(logits) != len(self.queries):
                raise ValueError("A query on some of the images must say which: pass `rows`.")
            rows = torch.arange(len(logits), device=logits.device)
        self.queries.index_add_(0, rows, torch.ones_like(rows))
        cells = rows * self._classes + real_prediction(logits, self._classes)
        for name, signal in self._signals.items():
            self.peaks[name].view(-1).scatter_reduce_(0, cells, signal(logits), "amax")

    def results(self) -> dict[str, Tensor]:
        return {
            "queries": self.queries,
            **{f"peak_{name}": each for name, each in self.peaks.items()},
        }
