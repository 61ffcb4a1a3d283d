"""Learn from a teacher's stored outputs: its logits, and its features at each place in an image.

A crop of an image is taught by the same crop of the teacher's map, as in ReLabel (Yun et al.
2021), so the teacher sees each image only once.
"""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d, mse_loss, one_hot

from trapvine.compute.batches import to_device
from trapvine.compute.checkpoints import Checkpoint
from trapvine.config.classifier import ClassifierRecipe
from trapvine.models.classifier import Classifier
from trapvine.models.feature_map import FeatureMap
from trapvine.training.augmentation import seen_through
from trapvine.training.frozen import outputs_of, rounds_outputs

# A stored map has at most so many cells a side, and so many principal components.
_SIDE, _COMPONENTS = 10, 64
_IMAGES_FOR_COMPONENTS = 128
_TEMPERATURE, _TEACHERS_SHARE = 2, 0.5
_MAP_WEIGHT = 8


def teacher_outputs(
    teacher: Classifier,
    recipe: ClassifierRecipe,
    images: np.ndarray,
    rows: np.ndarray,
    checkpoint: Checkpoint | None = None,
) -> dict[str, np.ndarray]:
    """The `row`, `logits` and `maps` (NHWC, of unit variance) of the uint8 images at `rows`."""
    features, low_precision = FeatureMap(teacher), rounds_outputs(teacher, recipe)

    def whole(batch: Tensor) -> dict[str, Tensor]:
        logits, maps = features(teacher, batch)
        size = min(maps.shape[2], _SIDE), min(maps.shape[3], _SIDE)
        return {"logits": logits, "maps": adaptive_avg_pool2d(maps.float(), size).movedim(1, -1)}

    some = np.random.default_rng(0).permutation(rows)[:_IMAGES_FOR_COMPONENTS]
    cells = torch.from_numpy(outputs_of(whole, teacher, images, some, low_precision)["maps"])
    mean, axes = _principal_axes(cells.flatten(0, 2).double())

    def reduced(batch: Tensor) -> dict[str, Tensor]:
        found = whole(batch)
        return found | {"maps": ((found["maps"].cpu().double() - mean) @ axes).half()}

    return {"row": rows, **outputs_of(reduced, teacher, images, rows, low_precision, checkpoint)}


def _principal_axes(cells: Tensor) -> tuple[Tensor, Tensor]:
    """Half whitened, so that the first few components do not drown the others."""
    variances, axes = torch.linalg.eigh(cells.T.cov(correction=0))
    deviations = variances[-_COMPONENTS:].clamp_min(1e-6 * variances[-1] + 1e-12).sqrt()
    return cells.mean(0), axes[:, -_COMPONENTS:] / (deviations * deviations.mean()).sqrt()


class Distillation(nn.Module):
    """Its weights map the student's features to the teacher's, and are dropped after training."""

    def __init__(
        self, student: Classifier, outputs: Mapping[str, np.ndarray], rows: np.ndarray
    ) -> None:
        super().__init__()
        self._classes, self._device = len(student.classes), student.device
        self._places = torch.from_numpy(pd.Index(outputs["row"]).get_indexer(pd.Index(rows)))
        self._logits, self._maps = (torch.from_numpy(outputs[name]) for name in ("logits", "maps"))
        self.features = FeatureMap(student)
        self.projection = nn.Linear(self.features.channels, self._maps.shape[3]).to(self._device)

    def targets(self, positions: Tensor, labels: Tensor) -> Tensor:
        """The labels' and the teacher's probabilities, mixed."""
        logits = to_device(self._logits[self._places[positions], : self._classes], self._device)
        chances = (logits / _TEMPERATURE).softmax(1)
        return one_hot(labels, self._classes).float().lerp(chances, _TEACHERS_SHARE)

    def map_loss(self, positions: Tensor, views: Tensor, maps: Tensor) -> Tensor:
        """`maps` are the student's, of the images seen through `views`."""
        stored = to_device(self._maps[self._places[positions]], self._device).float()
        wanted = seen_through(stored.movedim(-1, 1), views, maps.shape[2:]).movedim(1, -1)
        return _MAP_WEIGHT * mse_loss(self.projection(maps.movedim(1, -1).float()), wanted)
