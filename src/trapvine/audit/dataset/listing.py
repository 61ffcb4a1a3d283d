"""The images of a folder, a prepared data set or an array, each with where it came from."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch

from trapvine.audit.dataset.images import UNLABELLED, ImageSet
from trapvine.config.data import DataSource
from trapvine.core.errors import TrapvineError
from trapvine.data.dataset import Dataset
from trapvine.data.delivered import Delivered
from trapvine.data.splits import apply_limit


@dataclass(frozen=True)
class Listing:
    images: ImageSet
    # For each image: its `split` and its `index` there, `name`, `file`, and `planted` in a drill.
    rows: pd.DataFrame

    @classmethod
    def of_files(cls, path: Path, source: DataSource | None = None, seed: int = 0) -> Self:
        """Every split, at the images' own sizes."""
        delivered = Delivered.open(path, source)
        rows = delivered.rows
        if source and source.limit:  # the images that `prepare` keeps, and the unlabelled ones
            labelled = rows["label"] != UNLABELLED
            rows = rows[
                ~labelled | rows.index.isin(apply_limit(rows[labelled], source.limit, seed).index)
            ]
        labels, groups = (delivered.rows[name].to_numpy(np.int64) for name in ("label", "group"))
        images = ImageSet(delivered.stream, labels, delivered.classes, groups)
        # Parquet and CSV files hold only valid Unicode, which a path need not be.
        files = [
            os.fsencode(Path(file).absolute() if file else "").decode(errors="backslashreplace")
            for file in rows["file"]
        ]
        return cls(images.subset(rows.index.to_numpy()), _rows(rows.assign(file=files)))

    @classmethod
    def of_prepared(cls, data: Dataset, splits: list[str] | None = None) -> Self:
        kept = np.flatnonzero(data.rows["split"].isin(splits or data.rows["split"]))
        images = ImageSet.of_arrays(data.images, data.labels, data.classes, data.groups)
        return cls(images.subset(kept), _rows(data.rows.iloc[kept]))

    @classmethod
    def of_arrays(cls, images: Any, labels: Any = None) -> Self:
        pixels = _as_pixels(images)
        given = np.full(len(pixels), UNLABELLED) if labels is None else _as_numpy(labels)
        if given.shape not in (pixels.shape[:1], (len(pixels), 1)):
            raise TrapvineError(
                f"The labels have the shape {given.shape}. Give one for each of the "
                f"{len(pixels):,} images."
            )
        column = pd.Series(given.ravel()).convert_dtypes()
        if column.dtype.kind == "f":
            raise TrapvineError("The labels must be class numbers or names, not fractions.")
        if set(column.dropna()) != {-1, 1}:  # where -1 is a class
            column = column.mask(column.isin([UNLABELLED]))
        numbers, names = pd.factorize(column, sort=True)
        rows = pd.DataFrame({"source_split": "train", "index": np.arange(len(pixels))})
        return cls(ImageSet.of_arrays(pixels, numbers, list(map(str, names))), _rows(rows))


def _rows(rows: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "split": rows["source_split"],
            "index": rows["index"],
            "name": rows.get("name", ""),
            "file": rows.get("file", ""),
            "planted": rows.get("poisoned", False),
        }
    ).reset_index(drop=True)


def _as_numpy(values: Any) -> np.ndarray:
    try:
        return values.numpy(force=True) if isinstance(values, torch.Tensor) else np.asarray(values)
    except ValueError:
        raise TrapvineError(
            "Give a path, an array of images of one size, or a tuple (images, labels)."
        ) from None


def _as_pixels(images: Any) -> np.ndarray:
    """uint8 and NCHW."""
    pixels = _as_numpy(images)
    shape = pixels.shape
    if pixels.ndim == 3:
        pixels = pixels[:, None]
    elif pixels.ndim == 4 and shape[3] in (1, 3):
        pixels = pixels.transpose(0, 3, 1, 2)
    if pixels.ndim != 4 or pixels.shape[1] not in (1, 3) or not pixels.size:
        raise TrapvineError(
            f"The images have the shape {shape}. Give NHW, or NHWC or NCHW with 1 or 3 channels."
        )
    if pixels.dtype == np.uint8:
        return pixels
    if pixels.dtype.kind != "f" or not 0 <= pixels.min() <= pixels.max() <= 1:
        raise TrapvineError("The images must be uint8, or floats in [0, 1]. Do not normalise them.")
    return (255 * pixels).round().astype(np.uint8)
