"""Every image of a source as it was delivered: all splits, labelled or not, at its own size."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd

from trapvine.config.data import DataSource
from trapvine.core.errors import TrapvineError
from trapvine.data.classes import number_classes
from trapvine.data.dataset import SPLITS, Dataset
from trapvine.data.decoding import choose_decoding
from trapvine.data.images import Decoding, Picture, Shape, convert, decode, needs_decoding
from trapvine.data.layouts import read_layout
from trapvine.data.layouts.official import read_digits
from trapvine.data.source import Columns, Part, check_count, some

_SURVEYED_IMAGES = 2000

Named = tuple[Picture, str | None]
"""An image, and what to call it in an error if it has no path."""


@dataclass
class Delivered:
    """A source's images, which are read only when they are asked for.

    The columns of `rows`, whose index is an image's position:

    - `label`: position in `classes`, or -1 if it has none
    - `source_split`: "train", "calibration" (for validation) or "test", as the source has it
    - `index`: the image's row in that split. The two identify it in a prepared data set too
    - `name`: its file name, or "" where the source has none
    - `file`: its path, or "" if it lies in a container such as a Parquet file
    - `group`: a number shared by the images that the source declares to be one group
    """

    home: Path
    parts: list[Part]
    rows: pd.DataFrame
    classes: list[str]
    _next_position: int = field(default=0, init=False)
    _cursor: Iterator[Named] | None = field(default=None, init=False)

    @classmethod
    def open(cls, path: Path | None, source: DataSource | None = None) -> "Delivered":
        """List the images at `path` (None for the digits). Only `source`'s columns are used."""
        source = source or DataSource()
        if path is None:
            parts = read_digits()
            home = parts[0].origin.parent
        else:
            columns = Columns(source.image_column, source.label_column, source.group)
            home, parts = read_layout(path, columns)
        parts = sorted((p for p in parts if len(p.labels)), key=lambda p: SPLITS.index(p.split))
        if not parts:
            raise TrapvineError(f"{path} holds no images.")
        check_count(home, sum(len(part.labels) for part in parts))
        classes, labels = number_classes(parts, home)
        return cls(home, parts, _make_rows(parts, labels), classes)

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def prepared(self) -> Dataset | None:
        """The source as a data set, if it is one that trapvine wrote."""
        return self.parts[0].prepared

    def require_labels(self) -> None:
        """Stop unless a classifier can be trained on these images."""
        for part, labels in zip(self.parts, self._by_part(self.rows["label"]), strict=True):
            if part.objection:
                raise TrapvineError(part.objection)
            if part.split == "train" and not part.unlisted and (labels < 0).any():
                raise TrapvineError(
                    f"Row {labels.argmin()} of {part.origin} has no label, or -1. Label or remove "
                    "it or, if -1 is a class, list all the classes in a classes.txt beside it."
                )
        trained = set(self.rows["label"][self.rows["source_split"] == "train"]) - {-1}
        if not trained:
            raise TrapvineError(
                f"{self.home} has no training images. Name their file or folder `train`."
            )
        if empty := [name for label, name in enumerate(self.classes) if label not in trained]:
            raise TrapvineError(
                f"Classes of {self.home} have no training images: {some(empty)}. "
                "Add some, or correct the list of classes."
            )

    def read(self, position: int, shape: Shape | None = None) -> np.ndarray:
        """One image as uint8 CHW, at its own size unless there is a `shape`.

        A container is read forwards, and from its start again after each step back.
        """
        if file := self.rows["file"].iat[position]:
            return self._convert((file, None), shape)
        if self._cursor is None or position < self._next_position:
            self._cursor = self.pictures(np.arange(position, len(self)))
            self._next_position = position
        cursor, self._cursor = self._cursor, None  # a failure ends the cursor
        named = next(itertools.islice(cursor, position - self._next_position, None))
        self._cursor, self._next_position = cursor, position + 1
        return self._convert(named, shape)

    def stream(
        self, positions: Sequence[int] | np.ndarray | None = None, shape: Shape | None = None
    ) -> Iterator[np.ndarray]:
        """As `read`, in one pass, for rising `positions` or for all images."""
        return (self._convert(named, shape) for named in self.pictures(positions))

    def pictures(self, positions: Sequence[int] | np.ndarray | None = None) -> Iterator[Named]:
        """The images at rising `positions`, not yet decoded."""
        wanted = np.arange(len(self)) if positions is None else np.asarray(positions, np.int64)
        if (np.diff(wanted) <= 0).any():
            raise ValueError("The positions must rise.")
        chosen = np.isin(np.arange(len(self)), wanted)
        for part, own in zip(self.parts, self._by_part(chosen), strict=True):
            if len(rows := np.flatnonzero(own)):
                origin = str(part.origin)
                for picture, row in zip(part.pictures(rows), rows, strict=True):
                    yield picture, None if part.files else f"row {row} of {origin}"

    @cached_property
    def decoding(self) -> Decoding:
        """The bit scale and background that suit the images. Empty if no image needs them."""
        if self.prepared:
            return self.prepared.decoding
        sample = np.random.default_rng(0).permutation(len(self))[:_SURVEYED_IMAGES]
        for positions in (np.sort(sample), None):
            if decoding := choose_decoding(filter(needs_decoding, self._readable(positions))):
                return decoding
        return {}

    def _readable(self, positions: np.ndarray | None) -> Iterator[np.ndarray]:
        for named in self.pictures(positions):
            with contextlib.suppress(TrapvineError):  # whoever asks for that image is told
                yield decode(*named)

    def _convert(self, named: Named, shape: Shape | None) -> np.ndarray:
        pixels = decode(*named)
        return convert(pixels, shape, self.decoding if needs_decoding(pixels) else None)

    def _by_part(self, values: pd.Series | np.ndarray) -> list[np.ndarray]:
        return np.split(np.asarray(values), np.cumsum([len(p.labels) for p in self.parts])[:-1])


def _make_rows(parts: Sequence[Part], labels: Sequence[np.ndarray]) -> pd.DataFrame:
    tables = [
        pd.DataFrame(
            {
                "label": numbers,
                "source_split": part.split,
                "name": part.names or "",
                # Arrow's strings cannot hold a path that is not valid Unicode.
                "file": pd.Series(part.files or [""] * len(numbers), dtype=object),
            }
        )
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
    return rows.assign(group=groups)
