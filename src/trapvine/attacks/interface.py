"""What an attack is given: `attack(victim, task, **options)` returns the attacked images."""

import copy
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from trapvine.detectors.detector import Detector, draws_for
from trapvine.models.classifier import Classifier
from trapvine.models.signals import entropy, trap_lead

# A minimal attack must pass the boundary by this much, to survive rounding in another batch.
CLEARANCE = 1e-3


def behind(logits: Tensor, classes: Tensor) -> Tensor:
    """How far each image's class is behind the best other one, the trap included."""
    own, others = _contest(logits, classes)
    return others.amax(1) - own


def _contest(logits: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
    return logits.gather(1, classes[:, None])[:, 0], logits.scatter(1, classes[:, None], -torch.inf)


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
        return _contest(logits, (self.labels if self.targets is None else self.targets)[rows])

    def lead(self, logits: Tensor, rows: Tensor | slice = slice(None)) -> Tensor:
        """How far the images at `rows` are past the boundary. Above 0, the attack has won."""
        if self.targets is None:
            return behind(logits, self.labels[rows])
        return -behind(logits, self.targets[rows])


class Victim(nn.Module):
    """The classifier as an attack sees it. It ties each query to its image, for live detection.

    A query holds the task's images in order or, with `rows`, the images at those positions.
    """

    def __init__(
        self,
        model: Classifier,
        count: int,
        detector: Detector | None = None,
        surrogate: Classifier | None = None,
        rough: Classifier | None = None,
    ) -> None:
        super().__init__()
        self.model, self.detector = model, detector
        # The attacker's own classifier. No detector sees its queries.
        self.surrogate = surrogate
        # A faster stand-in for `model`, whose logits are good for gradients but not for verdicts.
        self.rough = None if rough is model else rough
        self._rough_detector = None
        if self.rough and detector and detector.tolerates_rounding:
            self._rough_detector = copy.copy(detector)
            self._rough_detector.model = self.rough
        self._draws = draws_for(detector) if detector else 1
        self.queries = torch.zeros(count, dtype=torch.long, device=model.device)
        self._signals = {"entropy": entropy, **({"trap": trap_lead} if model.trap else {})}
        self._peaks = torch.full((len(self._signals), count), -torch.inf, device=model.device)
        if self.rough:
            # The query behind each peak. Queries that set none land in a spare last row.
            self._peaked = self._peaks.new_zeros(len(self._signals), count + 1, *model.shape)
        # torchattacks puts the model back in the wrapper's mode when it is done.
        self.eval()

    def forward(self, images: Tensor, rows: Tensor | None = None) -> Tensor:
        logits = self.model(images)
        self._record(images, logits, rows)
        return logits

    def estimate(self, images: Tensor, rows: Tensor | None = None) -> Tensor:
        """A query with rough logits, if the attack is registered for that. Check what it finds."""
        logits = (self.rough or self.model)(images)
        self._record(images, logits, rows)
        return logits

    @property
    def rough_margins(self) -> bool:
        """Whether a success by `margins` has still to be confirmed by `detector`."""
        return self._rough_detector is not None

    def margins(
        self, images: Tensor, rows: Tensor | None = None
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """For adaptive attacks: the logits, and each filter's margin (above 0 means flagged).

        For a random detector a margin is the worst of several draws, with their mean gradient.
        """
        assert self.detector is not None, "only an attack registered as adaptive sees the detector"
        detector = self._rough_detector or self.detector
        logits, margins = detector.margins(images.repeat(self._draws, 1, 1, 1))
        if self._draws > 1:
            logits = logits.unflatten(0, (self._draws, -1)).mean(0)
            for name, margin in margins.items():
                draws = margin.view(self._draws, -1)
                margins[name] = draws.mean(0) + (draws.amax(0) - draws.mean(0)).detach()
        self._record(images, logits, rows)
        return logits, margins

    @property
    @torch.no_grad()
    def peaks(self) -> dict[str, Tensor]:
        """Each signal's highest value over an image's queries, in float32."""
        peaks = dict(zip(self._signals, self._peaks, strict=True))
        if self.rough:
            for (name, signal), images in zip(self._signals.items(), self._peaked, strict=True):
                peaks[name] = signal(self.model(images[:-1])).where(self.queries > 0, -torch.inf)
        return peaks

    @torch.no_grad()
    def _record(self, images: Tensor, logits: Tensor, rows: Tensor | None) -> None:
        if rows is None:
            if len(logits) != len(self.queries):
                raise ValueError("A query on some of the images must say which: pass `rows`.")
            rows = torch.arange(len(logits), device=logits.device)
        self.queries.index_add_(0, rows, torch.ones_like(rows))
        for number, signal in enumerate(self._signals.values()):
            values, peaks = signal(logits), self._peaks[number]
            peaks.scatter_reduce_(0, rows, values, "amax")
            if self.rough:
                self._peaked[number, rows.where(values >= peaks[rows], len(peaks))] = images
