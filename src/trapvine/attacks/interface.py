"""What an attack is given: `attack(victim, task, **options)` returns the attacked images."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from trapvine.attacks.ball import BALLS, LinfBall, Norm
from trapvine.attacks.defence import Defence, Margins
from trapvine.models.classifier import Classifier

# A success must pass the boundary by this much, in logits, to survive rounding in another batch.
CLEARANCE = 1e-3

# Is told each query's images, logits and `rows`.
Observer = Callable[[Tensor, Tensor, Tensor | None], None]


def margin_loss(logits: Tensor, classes: Tensor) -> Tensor:
    """The highest other logit, the trap's included, less that of each image's class."""
    own, others = _split(logits, classes)
    return others.amax(1) - own


def _split(logits: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
    return logits.gather(1, classes[:, None])[:, 0], logits.scatter(1, classes[:, None], -torch.inf)


@dataclass(frozen=True)
class Task:
    images: Tensor
    labels: Tensor
    # A wrong real class for each image; None in untargeted mode.
    targets: Tensor | None
    # The budget; None for an attack that is not bounded.
    eps: float | None
    # A study's attacks are always given L-infinity.
    norm: Norm = "linf"

    def ball(self, rows: Tensor | slice = slice(None)) -> LinfBall:
        assert self.eps is not None
        return BALLS[self.norm](self.images[rows], self.eps)

    def split(self, logits: Tensor, rows: Tensor | slice = slice(None)) -> tuple[Tensor, Tensor]:
        """The logit of the target, or else of the label; and the logits with that one masked."""
        return _split(logits, (self.labels if self.targets is None else self.targets)[rows])

    def logit_margin(self, logits: Tensor, rows: Tensor | slice = slice(None)) -> Tensor:
        """How far the images at `rows` are past the boundary. Above 0, the attack has won."""
        if self.targets is None:
            return margin_loss(logits, self.labels[rows])
        return -margin_loss(logits, self.targets[rows])


class Victim(nn.Module):
    """The classifier as an attack sees it.

    A query holds the task's images in order or, with `rows`, the images at those positions.
    """

    def __init__(
        self,
        model: Classifier,
        defence: Defence | None = None,
        surrogate: Classifier | None = None,
        observer: Observer = lambda images, logits, rows: None,
    ) -> None:
        super().__init__()
        self.model, self.defence, self.observer = model, defence, observer
        # The attacker's own classifier. No observer sees its queries.
        self.surrogate = surrogate
        # torchattacks puts the model back in the wrapper's mode when it is done.
        self.eval()

    def forward(self, images: Tensor, rows: Tensor | None = None) -> Tensor:
        self.observer(images, logits := self.model(images), rows)
        return logits

    def margins(self, images: Tensor, rows: Tensor | None = None) -> Margins:
        """The logits, and the margin of each of the defence's filters. Above 0 means flagged."""
        logits, margins = self.defence.margins(images) if self.defence else (self.model(images), {})
        self.observer(images, logits, rows)
        return logits, margins

    def estimate(self, images: Tensor, rows: Tensor | None = None) -> Tensor:
        """A query that may be answered in low precision: good for a gradient, not a verdict."""
        return self(images, rows)

    def refine(self, images: Tensor, estimate: Tensor) -> Tensor:
        """The float32 values of an `estimate`, with the estimate's gradient. It is not a query."""
        return estimate
