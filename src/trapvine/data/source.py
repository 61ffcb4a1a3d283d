"""What every layout is read into: labels and names now, and images on demand."""

import pickle
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from trapvine.core.errors import TrapvineError
from trapvine.data.images import Picture

MAX_IMAGES = 2_000_000


@dataclass(frozen=True)
class Part:
    """The images of one split that one file or folder holds. A split may have several."""

    origin: Path
    split: str
    labels: np.ndarray
    """Class numbers or class names."""
    pictures: Callable[[np.ndarray], Iterable[Picture]]
    """Reads the images at rising positions, one at a time."""
    names: Sequence[str] | None = None
    groups: np.ndarray | None = None
    classes: list[str] | None = None
    """The names of the class numbers, if the source has them."""
    uniform: bool = False
    """Whether all images are known to have one shape."""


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


def check_count(origin: Path, count: int) -> None:
    if count > MAX_IMAGES:
        raise TrapvineError(
            f"{origin} holds more than {MAX_IMAGES:,} images, which is the limit. Use a subset."
        )


def some(items: Iterable[object], shown: int = 8) -> str:
    """A list short enough for a message."""
    names = [f"`{item}`" for item in items]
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
