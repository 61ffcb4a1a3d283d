"""The Mahalanobis detector (Lee et al. 2018): how far each layer is from the nearest class."""

from collections.abc import Sequence

import torch
from torch import Tensor

from trapvine.detectors.layered import Layered, distances

_STEP_SIZES = (0.0, 0.0005, 0.001, 0.002, 0.005, 0.01)
# A share of the mean variance. Dead channels would leave the covariance singular.
_RIDGE, _LEAST_VARIANCE = 1e-4, 1e-12


class Mahalanobis(Layered):
    """Its setting is the size of the step that an image first takes towards that class."""

    signal = "mahalanobis"

    def learn(self, activations: list[Tensor], labels: Tensor) -> Sequence[float]:
        present, members = labels.unique(return_inverse=True)
        for layer, rows in enumerate(activations):
            rows = rows.double()
            means = torch.stack([rows[labels == label].mean(0) for label in present])
            spread = rows - means[members]
            variances, directions = torch.linalg.eigh(spread.T @ spread / len(rows))
            floor = _RIDGE * variances.mean() + _LEAST_VARIANCE
            whitening = directions / (variances + floor).sqrt()
            self.state[f"whitening{layer}"] = whitening.float()
            self.state[f"centres{layer}"] = (means @ whitening).float()
        return _STEP_SIZES

    def layer_scores(self, images: Tensor, settings: Sequence[float]) -> tuple[Tensor, Tensor]:
        logits, activations = self.layers(images)
        towards = self._towards_nearest(images) if any(settings) else []

        def score(layer: int, size: float) -> Tensor:
            moved = self.layers(images + size * towards[layer])[1] if size else activations
            return self._nearest(layer, moved[layer])

        layers = range(len(activations))
        scores = [torch.stack([score(layer, size) for layer in layers], 1) for size in settings]
        return logits, torch.stack(scores, 1)

    def _nearest(self, layer: int, rows: Tensor) -> Tensor:
        """The squared distance to the nearest class."""
        whitened = rows @ self.state[f"whitening{layer}"]
        return distances(whitened, self.state[f"centres{layer}"]).amin(1).square()

    def _towards_nearest(self, images: Tensor) -> list[Tensor]:
        """For each layer, the signs of the step. They are flat, so detaching loses no gradient."""
        with torch.inference_mode(False), torch.enable_grad():
            images = images.detach().clone().requires_grad_()
            totals = [self._nearest(*layer).sum() for layer in enumerate(self.layers(images)[1])]
            return [
                -torch.autograd.grad(total, images, retain_graph=True)[0].sign() for total in totals
            ]
