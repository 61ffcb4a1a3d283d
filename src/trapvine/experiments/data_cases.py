"""Draw a suspect and a trusted set from one data set, and plant a known backdoor."""

from dataclasses import dataclass

import numpy as np
import torch

from trapvine.audit.dataset.pool import Sample
from trapvine.backdoors.plant import Backdoor, plant
from trapvine.config.classifier import ClassifierRecipe
from trapvine.core.seeds import derive_seed
from trapvine.data.dataset import Dataset
from trapvine.data.images import through_jpeg
from trapvine.experiments.data_suites import Variant
from trapvine.training.augmentation import augment

_MEAN_COPIES = 4
_COPIED_FROM_TRUSTED = 100
_JPEG_QUALITY = 75


@dataclass(frozen=True)
class Case:
    suspect: Sample
    trusted: Sample
    poisoned: np.ndarray
    backdoor: Backdoor | None = None
    # The class that the poisoned images are relabelled as, if they are.
    target: int | None = None


def draw_case(data: Dataset, variant: Variant, seed: int) -> Case:
    """Both sets come from the source's training images, and no group is split between them."""
    rng = np.random.default_rng(derive_seed(seed, "case"))
    rows = np.flatnonzero(data.rows["source_split"] == "train")
    shifted = variant.twist == "shifted"
    trusted_rows = _shuffle_groups(data, rows, shifted, rng)[: variant.trusted_images]
    rows = rows[~np.isin(data.groups[rows], data.groups[trusted_rows])]
    suspect_rows = _shuffle_groups(data, rows, shifted, rng)[: variant.suspect_images]
    if variant.twist == "duplicated":
        sources = np.concatenate([trusted_rows[:_COPIED_FROM_TRUSTED], suspect_rows])
        copies = rng.geometric(1 / _MEAN_COPIES, len(sources))
        suspect_rows = np.repeat(sources, copies)[: len(suspect_rows)]

    def take(part: np.ndarray) -> Sample:
        groups = data.groups[part] if variant.twist == "declared" else np.arange(len(part))
        return Sample(np.array(data.images[part]), data.labels[part], groups)

    suspect, trusted = take(suspect_rows), take(trusted_rows)
    if variant.twist == "duplicated":
        # Both sets, or the jitter would itself be a difference between their sources.
        _jitter(suspect.images, rng)
        _jitter(trusted.images, rng)
    poisoned, backdoor, target = np.zeros(len(suspect_rows), bool), None, None
    if variant.poison:
        target = int(rng.integers(len(data.classes))) if variant.flipped else None
        poison = variant.poison.model_copy(update={"relabel": target})
        planted = plant(suspect.images, suspect.labels, len(data.classes), poison, seed)
        backdoor, poisoned, suspect.images[:] = planted.backdoor, planted.poisoned, planted.images
        if target is not None:
            suspect.labels[poisoned] = target
    if variant.twist == "jpeg":
        for image in (*suspect.images, *trusted.images):
            image[:] = through_jpeg(image, _JPEG_QUALITY)
    return Case(suspect, trusted, poisoned, backdoor, target)


def _shuffle_groups(
    data: Dataset, rows: np.ndarray, shifted: bool, rng: np.random.Generator
) -> np.ndarray:
    """`rows` with each group together. If `shifted`, some classes tend to come much earlier."""
    keys = rng.exponential(size=data.groups.max() + 1)[data.groups[rows]]
    if shifted:
        keys /= rng.dirichlet(np.ones(len(data.classes)))[data.labels[rows]]
    return rows[np.argsort(keys, kind="stable")]


def _jitter(images: np.ndarray, rng: np.random.Generator) -> None:
    """Move each image by up to a pixel, and dim it by up to a tenth."""
    torch.manual_seed(rng.integers(2**31))
    moved = augment(torch.from_numpy(images), ClassifierRecipe(shift=1)).numpy()
    images[:] = moved * rng.uniform(0.9, 1, (len(images), 1, 1, 1))
