"""The one data set format: a folder whose images are memory-mapped, never loaded whole."""

import hashlib
import json
import math
import struct
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from trapvine.core import artifacts
from trapvine.core.seeds import digest

SPLITS = ("train", "calibration", "test")
_HEADER_LENGTH = struct.Struct("<Q")


@dataclass(frozen=True)
class Dataset:
    """Images (uint8, NCHW) and one row for each.

    The columns of `rows`:

    - `label`: position in `classes`
    - `split`: one of `SPLITS`
    - `source_split`: "train", "calibration" or "test", as the source had it
    - `index`: the image's row in that source split
    - `name`: its file name, or "" where the source has none
    - `group`: a number shared by near-duplicates
    - `poisoned`: whether trapvine planted a trigger in it
    """

    images: np.ndarray
    rows: pd.DataFrame
    classes: list[str]
    content_hash: str

    @classmethod
    def open(cls, folder: Path) -> "Dataset":
        about = artifacts.read_header(folder / "dataset.json")
        path = folder / "images.safetensors"
        artifacts.read_header(path)  # refuses a truncated file
        shape = (about["images"], *about["shape"])
        offset = path.stat().st_size - math.prod(shape)
        images = np.memmap(path, np.uint8, "r", offset, shape)
        rows = artifacts.read_table(folder / "rows.parquet")
        return cls(images, rows, about["classes"], about["content_hash"])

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
) -> None:
    """Stream `batches` (uint8, NCHW, in the order of `rows`) into a data set folder."""
    with artifacts.atomic(folder) as temporary:
        temporary.mkdir()
        pixels_hash = _stream_images(temporary / "images.safetensors", batches, len(rows), shape)
        artifacts.write_table(temporary / "rows.parquet", rows)
        artifacts.write_json(
            temporary / "dataset.json",
            images=len(rows),
            shape=list(shape),
            classes=list(classes),
            splits={name: int((rows["split"] == name).sum()) for name in SPLITS},
            content_hash=digest(
                pixels_hash, list(shape), list(classes), rows[["label", "split"]].to_csv()
            ),
        )


def _stream_images(
    path: Path, batches: Iterable[np.ndarray], count: int, shape: Sequence[int]
) -> str:
    # The safetensors library writes only from memory, so its small header is made here.
    size = count * math.prod(shape)
    header = json.dumps(
        {
            "__metadata__": {artifacts.HEADER_KEY: json.dumps(artifacts.make_header())},
            "images": {"dtype": "U8", "shape": [count, *shape], "data_offsets": [0, size]},
        }
    ).encode()
    pixels_hash = hashlib.sha256()
    with path.open("wb") as file:
        file.write(_HEADER_LENGTH.pack(len(header)) + header)
        for batch in batches:
            pixels = batch.tobytes()
            pixels_hash.update(pixels)
            file.write(pixels)
    artifacts.read_header(path)  # fails unless the batches held exactly `size` bytes
    return pixels_hash.hexdigest()
