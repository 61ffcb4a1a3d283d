"""Choose a first study's image size and recipes, from a look at the data."""

import contextlib
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from trapvine.config.data import DataSource
from trapvine.core.errors import TrapvineError
from trapvine.data.converter import DEFAULT_SIDE, LARGEST_KEPT_SIDE
from trapvine.data.delivered import Delivered
from trapvine.data.images import Shape, decode
from trapvine.data.splits import assign_splits

BACKBONE = "facebook/dinov2-small"
# It needs 6 x 6 of its patches to be of use, and 9 x 9 cost a third of its usual 16 x 16.
_PATCH, _LEAST_PHOTO_SIDE, _PHOTO_SIDE = 14, 84, 126
_SURVEYED_IMAGES = 200
# Images share their proportions if nine in ten are within this factor of the median.
_ALIKE = 1.1
# A square would keep under half of an image that is longer than this.
_LONGEST_CROPPED, _LONGEST = 2, 8
# `hardened` sees about so many images, which makes its time the same for most data sets.
_VIEWS, _LEAST_EPOCHS, _MOST_EPOCHS = 240_000, 10, 200

Recipes = dict[str, dict[str, Any]]


@dataclass(frozen=True)
class Survey:
    classes: list[str]
    # About how many images each split will have.
    splits: dict[str, int]
    # The height and width of some images.
    sizes: np.ndarray
    colour: bool

    @classmethod
    def of(cls, delivered: Delivered) -> "Survey":
        rows = delivered.rows[delivered.rows["label"] >= 0]
        some = np.random.default_rng(0).permutation(rows.index)[:_SURVEYED_IMAGES]
        shapes = []
        for named in delivered.pictures(np.sort(some)):
            with contextlib.suppress(TrapvineError):  # the run names a file that it cannot read
                shapes.append(decode(*named).shape)
        if not shapes:
            decode(*named)
        splits = assign_splits(rows, DataSource(), 0).value_counts()
        counts = {str(name): int(count) for name, count in splits.items()}
        sizes: np.ndarray = np.array(shapes)
        return cls(delivered.classes, counts, sizes[:, :2], bool(sizes[:, 2].max() > 2))


@dataclass(frozen=True)
class Framing:
    shape: Shape
    fit: str
    reason: str

    @property
    def photos(self) -> bool:
        """Whether the images are large enough for the backbone."""
        _, height, width = self.shape
        return height * width >= _LEAST_PHOTO_SIDE**2 and min(height, width) >= 2 * _PATCH


def choose_framing(survey: Survey) -> Framing:
    sizes, channels = survey.sizes, 3 if survey.colour else 1
    if (sizes == sizes[0]).all() and sizes.max() <= LARGEST_KEPT_SIDE:
        height, width = sizes[0].tolist()
        return Framing((channels, height, width), "stretch", "the images' own size")
    ratios = np.log(sizes[:, 1] / sizes[:, 0])
    usual, side = float(np.median(ratios)), float(np.median(np.sqrt(sizes.prod(1))))
    photos = side >= _LEAST_PHOTO_SIDE
    alike = np.quantile(abs(ratios - usual), 0.9) <= math.log(_ALIKE)
    if photos and not alike and np.median(abs(ratios)) <= math.log(_LONGEST_CROPPED):
        reason = "cropped to the centre, since the images differ in their proportions"
        return Framing((channels, _PHOTO_SIDE, _PHOTO_SIDE), "crop", reason)
    side, step = (_PHOTO_SIDE, _PATCH) if photos else (min(side, DEFAULT_SIDE), 1)
    factor = np.clip(math.exp(usual), 1 / _LONGEST, _LONGEST) ** 0.5
    height, width = (step * max(1, round(each / step)) for each in (side / factor, side * factor))
    reason = "about the images' own proportions" if alike else "stretched to the usual proportions"
    return Framing((channels, height, width), "stretch", reason)


def photo_recipes(survey: Survey, pretrained: bool) -> Recipes:
    """Changes to the default study's `clean` and `hardened`."""
    epochs = int(np.clip(round(_VIEWS / survey.splits["train"]), _LEAST_EPOCHS, _MOST_EPOCHS))
    own = {"architecture": "coarse-2", "optimizer": "muon", "epochs": epochs}
    own |= {"learning_rate": 0.006, "weight_decay": 0.1}
    own |= {"crop": 0.3, "warp": 0.1, "jitter": 0.1, "shift": 0, "flip": True}
    hardened = own | {"robust": {"eps_share": 0.9}}
    if not pretrained:
        return {"clean": own | {"epochs": epochs // 2}, "hardened": hardened}
    clean = {"architecture": f"huggingface/{BACKBONE}", "weights": "pretrained", "frozen": True}
    return {"clean": clean, "hardened": {"teacher": "clean"} | hardened}
