"""The one data set format: a folder whose images are memory-mapped, never loaded whole."""

import hashlib
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from trapvine.core import artifacts
from trapvine.core.seeds import digest

SPLITS = ("train", "calibration", "test")
EXCLUDED = "excluded"


@dataclass(frozen=True)
class Dataset:
    """Images (uint8, NCHW) and one row for each.

    The columns of `rows`:

    - `label`: position in `classes`
    - `split`: one of `SPLITS`, or `EXCLUDED` for a held-out copy of another split's image
    - `source_split`: "train", "calibration" or "test", as the source had it
    - `index`: the image's row in that source split
    - `name`: its file name, or "" where the source has none
    - `group`: a number shared by copies, and by the images of a declared group
    - `poisoned`: whether trapvine planted a trigger in it
    """

    images: np.ndarray
    rows: pd.DataFrame
    classes: list[str]
    content_hash: str
    decoding: Mapping[str, Any] = field(default_factory=dict)
    """What `read_image` needs to read a new file as these were read."""
    copies: Mapping[str, int] = field(default_factory=dict)
    """How many copies were found and excluded. Empty if none were looked for."""

    @classmethod
    def open(cls, folder: Path) -> "Dataset":
        about = artifacts.read_header(folder / "dataset.json")
        path = folder / "images.safetensors"
        artifacts.read_header(path)  # refuses a truncated file
        shape = (about["images"], *about["shape"])
        offset = path.stat().st_size - math.prod(shape)
        images = np.memmap(path, np.uint8, "r", offset, shape)
        rows = artifacts.read_table(folder / "rows.parquet")
        decoding, copies = about.get("decoding", {}), about.get("copies", {})
        return cls(images, rows, about["classes"], about["content_hash"], decoding, copies)

    @property
    def shape(self) -> tuple[int, int, int]:
        _, channels, height, width = self.images.shape
        return channels, height, width

    @property
    def labels(self) -> np.ndarray:
        return self.rows["label"].to_numpy(np.int64, copy=True)

    @property
    def groups(self) -> np.ndarray:
        return self.rows["group"].to_numpy(np.int64, copy=True)

    def split(self, name: str) -> np.ndarray:
        """The positions of one split's images."""
        return np.flatnonzero(self.rows["split"] == name)

    def floats(self, positions: np.ndarray) -> np.ndarray:
        """The images at `positions`, as float32 in [0, 1]."""
        return np.asarray(self.images[positions]) / np.float32(255)


def write_dataset(
    folder: Path,
    batches: Iterable[np.ndarray],
    shape: Sequence[int],
    rows: pd.DataFrame,
    classes: Sequence[str],
    decoding: Mapping[str, Any] | None = None,
    copies: Mapping[str, int] | None = None,
) -> None:
    """Stream `batches` (uint8, NCHW, in the order of `rows`) into a data set folder."""
    with artifacts.atomic(folder) as temporary:
        pixels_hash = write_images(temporary, batches, len(rows), shape)
        write_description(temporary, pixels_hash, shape, rows, classes, decoding, copies)


def write_description(
    folder: Path,
    pixels_hash: str,
    shape: Sequence[int],
    rows: pd.DataFrame,
    classes: Sequence[str],
    decoding: Mapping[str, Any] | None,
    copies: Mapping[str, int] | None,
) -> None:
    """Complete a folder that `write_images` began."""
    artifacts.write_table(folder / "rows.parquet", rows)
    artifacts.write_json(
        folder / "dataset.json",
        images=len(rows),
        shape=list(shape),
        classes=list(classes),
        splits={name: int((rows["split"] == name).sum()) for name in SPLITS},
        decoding=dict(decoding or {}),
        copies=dict(copies or {}),
        content_hash=digest(
            pixels_hash, list(shape), list(classes), rows[["label", "split"]].to_csv()
        ),
    )


def write_images(
    folder: Path, batches: Iterable[np.ndarray], count: int, shape: Sequence[int]
) -> str:
    """Stream the pixels into `folder`, and return their hash."""
    folder.mkdir(exist_ok=True)
    path = folder / "images.safetensors"
    pixels_hash = hashlib.sha256()
    with path.open("wb") as file:
        file.write(artifacts.arrays_header({"images": (np.dtype(np.uint8), (count, *shape))}))
        for batch in batches:
            pixels = batch.tobytes()
            pixels_hash.update(pixels)
            file.write(pixels)
    artifacts.read_header(path)  # fails unless the batches held exactly `count` images
    return pixels_hash.hexdigest()
