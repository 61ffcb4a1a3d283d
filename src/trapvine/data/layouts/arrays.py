"""Images stored as one array: npz and idx files, streamed a row at a time."""

import gzip
import math
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from trapvine.core.errors import TrapvineError
from trapvine.data.images import MAX_PIXELS
from trapvine.data.source import Columns, Part, check_count, pick_column, pick_label, reading
from trapvine.data.split_names import is_split_column, split_column

IDX_IMAGES = r".*images[-.]idx[34]-ubyte(\.gz)?"
_IDX_UINT8 = b"\0\0\x08"


def in_memory(origin: Path, split: str, images: np.ndarray, labels: np.ndarray) -> Part:
    """A part from an NHW or NHWC array."""
    _check_shape(origin, images.shape, labels)
    return Part(origin, split, labels, lambda rows: (images[row] for row in rows))


def read_npz(path: Path, split: str, columns: Columns) -> list[Part]:
    with reading(path), path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
        key = pick_column(path, arrays.files, [columns.image or "images"], "image_column")
        with _open_npy(path, key) as (_, shape, column_major):
            check_count(path, math.prod(shape[:1]))
        label_key = pick_label(path, split, arrays.files, columns, ["labels"])
        labels = np.full(shape[:1], None)
        if label_key:
            labels = _one_per_image(path, arrays, label_key, shape)
        spare = [name for name in arrays.files if is_split_column(name)]
        splits = split_column(
            path, split, {n: _one_per_image(path, arrays, n, shape) for n in spare}
        )
        grouped = columns.group is not None and columns.group in arrays.files
        groups = _one_per_image(path, arrays, str(columns.group), shape) if grouped else None
        _check_shape(path, shape, labels)

    def pictures(rows: np.ndarray) -> Iterator[np.ndarray]:
        with _open_npy(path, key) as (stream, _, _):
            if column_major:  # each image is spread over the whole file
                images = np.frombuffer(stream.read(), np.uint8).reshape(shape, order="F")
                yield from (images[row] for row in rows)
            else:
                yield from _stream(stream, shape, rows)

    return Part(path, split, labels, pictures, groups=groups).divide(splits)


def _one_per_image(
    path: Path, arrays: np.lib.npyio.NpzFile, key: str, shape: tuple[int, ...]
) -> np.ndarray:
    values = arrays[key]
    if values.shape not in (shape[:1], (*shape[:1], 1)):
        raise TrapvineError(
            f"`{key}` in {path} has shape {values.shape}, and the images {shape}. "
            "Give one value for each image."
        )
    return values.astype(str).ravel() if values.dtype.kind == "S" else values.ravel()


@contextmanager
def _open_npy(path: Path, key: str) -> Iterator[tuple[IO[bytes], tuple[int, ...], bool]]:
    with reading(path), zipfile.ZipFile(path) as archive, archive.open(f"{key}.npy") as stream:
        old = npy.read_magic(stream) == (1, 0)
        read_header = npy.read_array_header_1_0 if old else npy.read_array_header_2_0
        shape, column_major, dtype = read_header(stream)
        if dtype != np.uint8:
            raise TrapvineError(f"`{key}` in {path} is {dtype}. Save it as uint8, from 0 to 255.")
        yield stream, shape, column_major


def read_idx(path: Path, split: str) -> Part:
    stem = path.name[: path.name.lower().rindex("images")]
    label_path = min(path.parent.glob(f"{stem}labels[-.]idx1-ubyte*"), default=None)
    if label_path is None:
        raise TrapvineError(f"{path} has no labels. Put {stem}labels-idx1-ubyte beside it.")
    with _open_idx(path) as (_, shape):
        check_count(path, math.prod(shape[:1]))
    with _open_idx(label_path) as (stream, _):
        labels = np.frombuffer(stream.read(), np.uint8)
    _check_shape(path, shape, labels)

    def pictures(rows: np.ndarray) -> Iterator[np.ndarray]:
        with _open_idx(path) as (stream, _):
            yield from _stream(stream, shape, rows)

    return Part(path, split, labels, pictures)


@contextmanager
def _open_idx(path: Path) -> Iterator[tuple[BufferedIOBase, tuple[int, ...]]]:
    with reading(path), gzip.open(path) if path.suffix == ".gz" else path.open("rb") as stream:
        if stream.read(3) != _IDX_UINT8:
            raise ValueError("it is not an idx file of unsigned bytes")
        dimensions = int.from_bytes(stream.read(1))
        yield stream, tuple(np.frombuffer(stream.read(4 * dimensions), ">u4").tolist())


def _stream(
    stream: IO[bytes] | BufferedIOBase, shape: tuple[int, ...], rows: np.ndarray
) -> Iterator[np.ndarray]:
    size = math.prod(shape[1:])
    # Reading to the very end makes zip and gzip verify their checksums.
    for wanted in np.isin(np.arange(shape[0]), rows):
        pixels = stream.read(size)
        if len(pixels) < size:
            raise EOFError("it is cut short")
        if wanted:
            yield np.frombuffer(pixels, np.uint8).reshape(shape[1:])
    stream.read(1)


def _check_shape(path: Path, shape: tuple[int, ...], labels: np.ndarray) -> None:
    if len(shape) < 3 or shape[3:] not in ((), (1,), (3,), (4,)):
        raise TrapvineError(
            f"The images in {path} have shape {shape}. "
            "Save them as NHW, or as NHWC with 1, 3 or 4 channels."
        )
    if not 0 < shape[1] * shape[2] <= MAX_PIXELS:
        raise TrapvineError(
            f"The images in {path} have {shape[1]} x {shape[2]} pixels, "
            f"and the limit is {MAX_PIXELS:,}. Resize them."
        )
    if shape[0] != len(labels):
        raise TrapvineError(
            f"{path} has {shape[0]:,} images but {len(labels):,} labels. Give one for each image."
        )
