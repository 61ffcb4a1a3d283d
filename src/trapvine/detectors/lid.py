"""Local intrinsic dimensionality (Ma et al. 2018), against a fixed bank of clean images."""

from collections.abc import Sequence

import torch
from torch import Tensor

from trapvine.core.errors import TrapvineError
from trapvine.detectors.layered import Layered, distances

_NEIGHBOURS = (5, 10, 20, 40, 80)
# Floors for a copy of a bank image, and for neighbours that are all equally far.
_LEAST_DISTANCE, _LEAST_SPREAD = 1e-6, 1e-4


class Lid(Layered):
    """Its setting is the number of neighbours."""

    signal = "lid"

    def learn(self, activations: list[Tensor], labels: Tensor) -> Sequence[float]:
        if len(labels) < _NEIGHBOURS[0]:
            raise TrapvineError(
                f"{self.name} needs {_NEIGHBOURS[0]} reference images, and has {len(labels)}. "
                f"Raise tmm.options.{self.name}.references."
            )
        self.state |= {f"bank{layer}": rows for layer, rows in enumerate(activations)}
        return [count for count in _NEIGHBOURS if count <= len(labels)]

    def layer_scores(self, images: Tensor, settings: Sequence[float]) -> tuple[Tensor, Tensor]:
        logits, activations = self.layers(images)
        scores = []
        for layer, rows in enumerate(activations):
            radii = distances(rows, self.state[f"bank{layer}"]).clamp_min(_LEAST_DISTANCE)
            scores.append(torch.stack([_dimension(radii, int(count)) for count in settings], 1))
        return logits, torch.stack(scores, 2)


def _dimension(radii: Tensor, count: int) -> Tensor:
    """The maximum-likelihood estimate from the `count` smallest radii."""
    nearest = radii.topk(count, largest=False).values
    return 1 / (nearest[:, -1:] / nearest).log().mean(1).clamp_min(_LEAST_SPREAD)
