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
_MOST_SPELLINGS = 20

Cells = Sequence | np.ndarray


def split_of(path: str) -> str | None:
    """The split that the last such word in a path names, as in `data/test-00000.parquet`."""
    words = re.findall(r"t10k|[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", path).lower())
    return next((SPLIT_NAMES[word] for word in reversed(words) if word in SPLIT_NAMES), None)


def column_key(column: str) -> str:
    """One spelling for `File Name`, `file_name` and `filename`."""
    return re.sub(r"[\s_-]", "", column).lower()


def is_split_column(name: str) -> bool:
    key = column_key(name)
    return key in _SPLIT_COLUMNS + _LIKELY_SPLIT_COLUMNS or bool(_FLAG_COLUMN.fullmatch(key))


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
    origin: Path, split: str, columns: Mapping[str, Cells], lines: Sequence[int] | None = None
) -> np.ndarray | None:
    """Each row's split, if one of a table's spare `columns` gives it, by its name or its values.

    `split` is what the table's name says. Only a column called `split` overrules a held-out one.
    """
    named = {name: cells for name, cells in columns.items() if column_key(name) == "split"}
    if split != "train" and not named:
        return None
    found = {
        name: splits
        for name, cells in (named or columns).items()
        if (splits := _splits_in(origin, name, cells, lines)) is not None
    }
    for name, other in itertools.pairwise(found):
        if (found[name] != found[other]).any():
            raise TrapvineError(
                f"The columns `{name}` and `{other}` of {origin} give different splits. "
                "Rename the right one to `split`."
            )
    if not found:
        return _splits_from_flags(columns)
    splits = next(iter(found.values()))
    return splits if split == "train" or split in splits else None


def _splits_in(
    origin: Path, name: str, cells: Cells, lines: Sequence[int] | None
) -> np.ndarray | None:
    texts, key = list(map(str, cells)), column_key(name)
    distinct = set(texts)
    if len(distinct) > _MOST_SPELLINGS and key not in _SPLIT_COLUMNS:  # such as `train/1.png`
        return None
    meanings = {text: split_of(text) for text in distinct}
    splits = set(meanings.values())
    by_name = key in _SPLIT_COLUMNS or (key in _LIKELY_SPLIT_COLUMNS and len(splits) > 1)
    if not (by_name or ("train" in splits and len(splits) > 1 and None not in splits)):
        return None
    if None in splits:
        row = next(row for row, text in enumerate(texts) if not meanings[text])
        where = f"Line {lines[row]}" if lines else f"Row {row}"
        raise TrapvineError(
            f"{where} of {origin} has `{texts[row]}` in the column `{name}`. "
            "Use train, val or test, or rename the column if it does not hold splits."
        )
    return np.array([meanings[text] for text in texts], object)


def _splits_from_flags(columns: Mapping[str, Cells]) -> np.ndarray | None:
    """From columns such as `is_train` and fastai's `is_valid`."""
    flags = {}
    for name, cells in columns.items():
        if match := _FLAG_COLUMN.fullmatch(column_key(name)):
            values = [_FLAGS.get(str(cell).lower()) for cell in cells]
            split = SPLIT_NAMES[match[1]]
            # Where most rows are `valid`, the word means something else.
            if set(values) == {True, False} and (
                split == "train" or 2 * values.count(True) <= len(values)
            ):
                flags[split] = np.array(values)
    if not flags:
        return None
    rest = "test" if "train" in flags else "train"
    return np.select(list(flags.values()), list(flags), rest).astype(object)
