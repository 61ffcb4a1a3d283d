"""Tell splits from the names of files, folders and columns."""

import itertools
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np

from trapvine.core.errors import TrapvineError

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training", "trainval", "trainset"), "train"),
    **dict.fromkeys(
        ("val", "valid", "validate", "validation", "valset", "dev", "calibration"), "calibration"
    ),
    **dict.fromkeys(
        ("test", "testing", "testset", "t10k", "eval", "evaluation", "holdout"), "test"
    ),
}
# A column with the first names must hold splits. One with the others must if any cell is a split.
_SPLIT_COLUMNS = ("split", "splits", "partition")
_LIKELY_SPLIT_COLUMNS = ("set", "subset", "dataset", "usage", "phase", "stage", "fold")
_FLAG_COLUMN = re.compile(r"(?:is|in)?(train|training|val|valid|validation|test)(?:ima?ge?|set)?")
_FLAGS = dict.fromkeys(("1", "1.0", "true", "yes"), True) | dict.fromkeys(
    ("0", "0.0", "false", "no"), False
)


def split_of(path: str) -> str | None:
    """The split that the last such word in a path names, as in `data/test-00000.parquet`."""
    words = re.findall(r"t10k|[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", path).lower())
    return next((SPLIT_NAMES[word] for word in reversed(words) if word in SPLIT_NAMES), None)


def column_key(column: str) -> str:
    """One spelling for `File Name`, `file_name` and `filename`."""
    return re.sub(r"[\s_-]", "", column).lower()


def is_split_column(name: str) -> bool:
    return column_key(name) in _SPLIT_COLUMNS + _LIKELY_SPLIT_COLUMNS


def split_folders(folders: Iterable[str], classes: Collection[str]) -> tuple[int, dict[str, str]]:
    """The depth at which these folder paths name two or more splits, and each name's split.

    A class may be called `train` or `test tube`, so one such name among many shows nothing.
    """
    paths = [folder.split("/") for folder in folders]
    for depth in range(max(map(len, paths), default=0)):
        names = {path[depth] for path in paths if len(path) > depth}
        splits = {name: split for name in names - set(classes) if (split := split_of(name))}
        exact = {split for name, split in splits.items() if name.lower() in SPLIT_NAMES}
        if len(exact) > 1 or (len(set(splits.values())) > 1 and 2 * len(splits) >= len(names)):
            return depth, splits
    return 0, {}


def split_column(
    origin: Path, columns: Mapping[str, Sequence | np.ndarray], lines: Sequence[int] | None = None
) -> np.ndarray | None:
    """Each row's split, if one of a table's spare `columns` gives it, by its name or its values."""
    found: dict[str, np.ndarray] = {}
    flags: dict[str, np.ndarray] = {}
    for name, cells in columns.items():
        numbers: dict[str, int] = {}
        codes = np.array([numbers.setdefault(str(cell), len(numbers)) for cell in cells], int)
        texts, key = list(numbers), column_key(name)
        flag = _FLAG_COLUMN.fullmatch(key)
        if flag and {_FLAGS.get(text.lower()) for text in texts} == {True, False}:
            flags[SPLIT_NAMES[flag[1]]] = np.array([_FLAGS[t.lower()] for t in texts])[codes]
            continue
        if len(texts) > 20 and key not in _SPLIT_COLUMNS:  # such as paths through `train/`
            continue
        splits = np.array([split_of(text) for text in texts], object)
        if all(splits) and "train" in splits and len(set(splits)) > 1:
            found[name] = splits[codes]
        elif key in _SPLIT_COLUMNS or (key in _LIKELY_SPLIT_COLUMNS and "train" in splits):
            if not all(splits):
                row = list(splits[codes]).index(None)
                where = f"Line {lines[row]}" if lines else f"Row {row}"
                raise TrapvineError(
                    f"{where} of {origin} has `{texts[codes[row]]}` in the column `{name}`. "
                    "Use train, val or test, or rename the column if it does not hold splits."
                )
            found[name] = splits[codes]
    for name in found:  # the usual name settles it
        if column_key(name) == "split":
            return found[name]
    if flags and not found:
        default = "test" if "train" in flags else "train"
        return np.select(list(flags.values()), list(flags), default).astype(object)
    for name, other in itertools.pairwise(found):
        if (found[name] != found[other]).any():
            raise TrapvineError(
                f"The columns `{name}` and `{other}` of {origin} give different splits. "
                "Rename the right one to `split`."
            )
    return next(iter(found.values()), None)
