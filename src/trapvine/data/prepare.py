"""Turn any source into the one data set format."""

import contextlib
import dataclasses
import itertools
import logging
import math
import os
import shutil
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

from trapvine.config.catalogue import BUILT_IN
from trapvine.config.data import DataSource
from trapvine.core.errors import TrapvineError
from trapvine.core.progress import progress
from trapvine.data.classes import number_classes
from trapvine.data.dataset import SPLITS, write_dataset
from trapvine.data.images import Picture, Shape, natural_shape, read_image
from trapvine.data.layouts import read_layout
from trapvine.data.layouts.official import read_digits
from trapvine.data.source import Columns, Part, check_count
from trapvine.data.splits import apply_limit, assign_splits

LARGEST_KEPT_SIDE = 128
DEFAULT_SIDE = 64
# On smaller images, threads lose more to the interpreter lock than they gain.
_THREADED_FROM_PIXELS = 500 * 500

log = logging.getLogger("trapvine")


def prepare(name: str, source: DataSource, root: Path | None, seed: int, folder: Path) -> None:
    """Write the data at `root` (None for the digits) as a data set in `folder`."""
    built_in = BUILT_IN.get(name)
    group = source.group or (built_in.group if built_in else None)
    if root is None:
        parts = read_digits()
        home = parts[0].origin.parent
    else:
        home, parts = read_layout(root, Columns(source.image_column, source.label_column, group))
    parts = _in_order(parts, home)
    for part in parts:
        if source.group and part.split == "train" and part.groups is None:
            raise TrapvineError(
                f"{part.origin} has no column or key `{source.group}`. Correct or remove `group`."
            )
    classes, labels = number_classes(parts, home)
    rows = apply_limit(_make_rows(parts, labels), source.limit, seed)
    rows.insert(1, "split", assign_splits(rows, source, seed))

    def write(images: Iterator[np.ndarray], shape: Shape) -> None:
        _check_space(folder, len(rows) * math.prod(shape))
        write_dataset(folder, images, shape, rows, classes)
        counts = ", ".join(f"{(rows['split'] == split).sum():,} {split}" for split in SPLITS)
        log.info("%s: %d classes, %s, at %d x %d x %d", name, len(classes), counts, *shape)

    if not (built_in or source.size or source.channels or parts[0].uniform):
        # Opening a small file costs more than decoding it, so hope to do without a survey.
        first = natural_shape(*next(_pictures(parts, rows)))
        if max(first[1:]) <= LARGEST_KEPT_SIDE:
            with contextlib.suppress(_Unalike):
                return write(_all_alike(_decode(parts, rows, None), first), first)
    if source.size and source.channels:
        shape: Shape = (source.channels, *source.size)
    else:
        usual = built_in.shape if built_in else _survey(parts, rows)
        shape = (source.channels or usual[0], *(source.size or usual[1:]))
    write(_decode(parts, rows, shape), shape)


class _Unalike(Exception):
    pass


def _all_alike(images: Iterator[np.ndarray], shape: Shape) -> Iterator[np.ndarray]:
    for image in images:
        if image.shape[1:] != shape:
            raise _Unalike
        yield image


def _in_order(parts: list[Part], home: Path) -> list[Part]:
    check_count(home, sum(len(part.labels) for part in parts))
    parts = [part for part in parts if len(part.labels)]
    splits = {part.split for part in parts}
    if "train" not in splits:
        raise TrapvineError(f"{home} has no training images. Name their file or folder `train`.")
    if "test" not in splits:  # a validation split is what its makers test on
        parts = [
            dataclasses.replace(part, split="test") if part.split == "calibration" else part
            for part in parts
        ]
    return sorted(parts, key=lambda part: SPLITS.index(part.split))


def _make_rows(parts: Sequence[Part], labels: Sequence[np.ndarray]) -> pd.DataFrame:
    """One row for each image. The frame's index counts through all the parts."""
    tables = [
        pd.DataFrame({"label": numbers, "source_split": part.split, "name": part.names or ""})
        for part, numbers in zip(parts, labels, strict=True)
    ]
    rows = pd.concat(tables, ignore_index=True)
    rows.insert(2, "index", rows.groupby("source_split").cumcount())
    groups, known = pd.factorize(
        np.concatenate(
            [np.full(len(p.labels), None) if p.groups is None else p.groups for p in parts],
            dtype=object,
        )
    )
    alone = groups < 0
    groups[alone] = len(known) + np.arange(alone.sum())
    return rows.assign(group=groups, poisoned=False)


def _pictures(
    parts: Sequence[Part], rows: pd.DataFrame, skip_alike: bool = False
) -> Iterator[tuple[Picture, str | None]]:
    """The image of each row, and what to call it in an error."""
    start = 0
    for part in parts:
        stop = start + len(part.labels)
        positions = rows.index[(rows.index >= start) & (rows.index < stop)].to_numpy() - start
        start = stop
        pictures = zip(part.pictures(positions), positions, strict=True)
        for picture, row in itertools.islice(pictures, 1 if skip_alike and part.uniform else None):
            yield picture, None if isinstance(picture, Path) else f"row {row} of {part.origin}"


def _survey(parts: Sequence[Part], rows: pd.DataFrame) -> Shape:
    shapes = {natural_shape(*picture) for picture in _pictures(parts, rows, skip_alike=True)}
    channels = max(shape[0] for shape in shapes)
    (height, width), *other_sizes = {shape[1:] for shape in shapes}
    if other_sizes or max(height, width) > LARGEST_KEPT_SIDE:
        log.warning(
            "The images are large or differ in size, so they are resized to %d x %d. "
            "`size` changes that.",
            DEFAULT_SIDE,
            DEFAULT_SIDE,
        )
        return channels, DEFAULT_SIDE, DEFAULT_SIDE
    return channels, height, width


def _check_space(folder: Path, size: int) -> None:
    existing = next(parent for parent in folder.absolute().parents if parent.exists())
    if size > (free := shutil.disk_usage(existing).free):
        raise TrapvineError(
            f"{folder} needs {size / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB are free. "
            "Set a smaller `size` or a `limit`."
        )


def _decode(parts: Sequence[Part], rows: pd.DataFrame, shape: Shape | None) -> Iterator[np.ndarray]:
    def read(named: tuple[Picture, str | None]) -> np.ndarray:
        return read_image(named[0], shape, named[1])[None]

    steps = progress("Reading images", len(rows))
    pictures = (named for named, _ in zip(_pictures(parts, rows), steps, strict=True))
    first = next(pictures)
    yield read(first)
    if math.prod(natural_shape(*first)[1:]) < _THREADED_FROM_PIXELS:
        yield from map(read, pictures)
        return
    threads = int(os.environ.get("OMP_NUM_THREADS") or 1)
    with ThreadPoolExecutor(threads) as pool:
        while batch := list(itertools.islice(pictures, 8 * threads)):
            yield from pool.map(read, batch)
