"""What every layout is read into: labels and names now, and images on demand."""

import pickle
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from trapvine.core.errors import TrapvineError
from trapvine.data.images import Picture

if TYPE_CHECKING:
    from trapvine.data.dataset import Dataset  # `trapvine check` does without pandas

MAX_IMAGES = 2_000_000


@dataclass(frozen=True)
class Part:
    """The images of one split that one file or folder holds. A split may have several."""

    origin: Path
    split: str
    labels: np.ndarray
    """Class numbers or class names, and None for an image without a label."""
    pictures: Callable[[np.ndarray], Iterable[Picture]]
    """Reads the images at rising positions, one at a time."""
    names: Sequence[str] | None = None
    groups: np.ndarray | None = None
    classes: list[str] | None = None
    """The names of the class numbers, if the source has them."""
    files: Sequence[str] | None = None
    """Each image's path, unless they lie in a container."""
    prepared: "Dataset | None" = None
    """The data set that holds the images, if trapvine wrote it."""
    unlisted: bool = False
    """Whether these images merely lie among the data, and the layout gives them no label."""
    objection: str | None = None
    """Why the source cannot be trained on, although it can be audited."""

    def divide(self, splits: np.ndarray | None) -> list["Part"]:
        """One part for each split, given the split of each image."""
        if splits is None:
            return [self]
        return [
            self._subset(np.flatnonzero(splits == name), name) for name in dict.fromkeys(splits)
        ]

    def _subset(self, rows: np.ndarray, split: str) -> "Part":
        return replace(
            self,
            split=split,
            labels=self.labels[rows],
            pictures=lambda positions: self.pictures(rows[positions]),
            names=self.names and [self.names[row] for row in rows],
            files=self.files and [self.files[row] for row in rows],
            groups=None if self.groups is None else self.groups[rows],
        )


@dataclass(frozen=True)
class Columns:
    """The user's names for the columns of a table, or the keys of an npz file."""

    image: str | None = None
    label: str | None = None
    group: str | None = None


def pick_column(origin: Path, columns: Sequence[str], wanted: Sequence[str], setting: str) -> str:
    """The first of `wanted` that is among `columns`."""
    for name in wanted:
        if name in columns:
            return name
    raise TrapvineError(
        f"{origin} has no `{wanted[0]}`, only {some(columns)}. Set `{setting}` to the right one."
    )


def pick_label(
    origin: Path, split: str, names: Sequence[str], columns: Columns, usual: Sequence[str]
) -> str | None:
    """The column of the labels. Only a test or validation split may lack it."""
    wanted = [columns.label] if columns.label else usual
    if split != "train" and not set(wanted) & set(names):
        return None
    return pick_column(origin, names, wanted, "label_column")


def check_count(origin: Path, count: int) -> None:
    if count > MAX_IMAGES:
        raise TrapvineError(
            f"{origin} holds more than {MAX_IMAGES:,} images, which is the limit. Use a subset."
        )


def some(items: Iterable[object], shown: int = 8) -> str:
    """A list short enough for a message."""
    names = [f"`{item}`".encode(errors="backslashreplace").decode() for item in items]
    rest = f" and {len(names) - shown:,} more" if len(names) > shown else ""
    return ", ".join(names[:shown]) + rest


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Name the file in a failure to read it."""
    try:
        yield
    except TrapvineError:
        raise
    except UnicodeDecodeError as error:
        raise TrapvineError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    except (
        OSError,
        EOFError,
        ValueError,
        KeyError,
        zlib.error,
        zipfile.BadZipFile,
        pickle.UnpicklingError,
    ) as error:
        raise TrapvineError(f"Cannot read {path} ({error}). Replace or remove it.") from error
