"""What an attack is given: `attack(victim, task, **options)` returns the attacked images."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from trapvine.classifiers.classifier import Classifier
from trapvine.classifiers.signals import entropy, trap_lead

if TYPE_CHECKING:
    from trapvine.detectors.detector import Detector

# A minimal attack must pass the boundary by this much, to survive rounding in another batch.
CLEARANCE = 1e-3


@dataclass(frozen=True)
class Task:
    images: Tensor
    labels: Tensor
    # A wrong real class for each image; None in untargeted mode.
    targets: Tensor | None
    # The L-infinity budget; None for an attack that is not bounded.
    eps: float | None

    def contest(self, logits: Tensor, rows: Tensor | slice = slice(None)) -> tuple[Tensor, Tensor]:
        """The logit of the target, or else of the label; and the logits with that one masked."""
        chosen = (self.labels if self.targets is None else self.targets)[rows, None]
        return logits.gather(1, chosen)[:, 0], logits.scatter(1, chosen, -torch.inf)

    def lead(self, logits: Tensor, rows: Tensor | slice = slice(None)) -> Tensor:
        """How far the images at `rows` are past the boundary. Above 0, the attack has won."""
        own, others = self.contest(logits, rows)
        return others.amax(1) - own if self.targets is None else own - others.amax(1)


class Victim(nn.Module):
    """The classifier as an attack sees it. It ties each query to its image, for live detection.

    A query holds the task's images in order or, with `rows`, the images at those positions.
    """

    def __init__(
        self,
        model: Classifier,
        count: int,
        detector: "Detector | None" = None,
        surrogate: Classifier | None = None,
    ) -> None:
        super().__init__()
        self.model, self.detector = model, detector
        # The attacker's own classifier. No detector sees its queries.
        self.surrogate = surrogate
        self.queries = torch.zeros(count, dtype=torch.long, device=model.device)
        self._signals = {"entropy": entropy, **({"trap": trap_lead} if model.trap else {})}
        # Each signal's highest value over an image's queries.
        self.peaks = {
            name: torch.full((count,), -torch.inf, device=model.device) for name in self._signals
        }
        # torchattacks puts the model back in the wrapper's mode when it is done.
        self.eval()

    def forward(self, images: Tensor, rows: Tensor | None = None) -> Tensor:
        logits = self.model(images)
        self._record(logits, rows)
        return logits

    def margins(
        self, images: Tensor, rows: Tensor | None = None
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """For adaptive attacks: the logits, and each filter's margin (above 0 means flagged)."""
        assert self.detector is not None, "only an attack registered as adaptive sees the detector"
        logits, margins = self.detector.margins(images)
        self._record(logits, rows)
        return logits, margins

    @torch.no_grad()
    def _record(self, logits: Tensor, rows: Tensor | None) -> None:
        if rows is None:
            if len(logits) != len(self.queries):
                raise ValueError("A query on some of the images must say which: pass `rows`.")
            rows = torch.arange(len(logits), device=logits.device)
        self.queries.index_add_(0, rows, torch.ones_like(rows))
        for name, signal in self._signals.items():
            self.peaks[name].scatter_reduce_(0, rows, signal(logits), "amax")
