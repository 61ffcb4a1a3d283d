"""Changes that keep an image's meaning, and that a detector should therefore let pass."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd
import torch
from scipy.ndimage import gaussian_filter

from trapvine.config.tmm import Harmless
from trapvine.core.seeds import derive_seed
from trapvine.data.dataset import Dataset
from trapvine.data.images import through_jpeg
from trapvine.detectors.detector import Detector
from trapvine.evaluation.scores import judged_frame

UNCHANGED = "none"
_IMAGES_AT_ONCE = 256


def _jpeg(images: np.ndarray, quality: float) -> np.ndarray:
    levels = np.rint(255 * images).astype(np.uint8)
    return np.stack([through_jpeg(image, int(quality)) for image in levels]) / 255


def _blur(images: np.ndarray, deviation: float) -> np.ndarray:
    return gaussian_filter(images, deviation, radius=math.ceil(3 * deviation), axes=(2, 3))


CHANGES: dict[str, Callable[[np.ndarray, float, np.random.Generator], np.ndarray]] = {
    UNCHANGED: lambda images, *_: images,
    "brightness": lambda images, factor, _: factor * images,
    "blur": lambda images, deviation, _: _blur(images, deviation),
    "noise": lambda images, deviation, rng: rng.normal(images, deviation),
    "jpeg": lambda images, quality, _: _jpeg(images, quality),
}


def changed(images: np.ndarray, change: str, amount: float, seed: int) -> np.ndarray:
    """Float images after the change, rounded to 8 bits as a saved file would be."""
    result = CHANGES[change](images, amount, np.random.default_rng(seed))
    return np.rint(255 * result.clip(0, 1)).astype(np.float32) / np.float32(255)


def score_harmless(
    detectors: Sequence[Detector], data: Dataset, settings: Harmless, seed: int
) -> pd.DataFrame:
    """One row for each test image, change, amount and detector."""
    rng = np.random.default_rng(derive_seed(seed, "harmless"))
    chosen = rng.permutation(data.split("test"))[: settings.images]
    amounts = {UNCHANGED: [0], **settings.model_dump(exclude={"images"})}
    frames = []
    for change, amount in ((name, amount) for name in amounts for amount in amounts[name]):
        for start in range(0, len(chosen), _IMAGES_AT_ONCE):
            rows = chosen[start : start + _IMAGES_AT_ONCE]
            images = changed(data.floats(rows), change, amount, derive_seed(seed, change, start))
            about = {"row": rows, "label": data.labels[rows], "change": change}
            frames += [
                judged_frame(detector, detector.judge(torch.from_numpy(images))).assign(
                    **about, amount=float(amount)
                )
                for detector in detectors
            ]
    return pd.concat(frames)
