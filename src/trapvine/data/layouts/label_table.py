"""Read the cells of a CSV or TSV file that lists images."""

import csv
import io
import itertools
import re
from dataclasses import dataclass
from pathlib import Path

from trapvine.core.errors import TrapvineError
from trapvine.core.spreadsheet import unquoted
from trapvine.data.files import DELIMITERS, IMAGE_SUFFIXES, has_image_suffix
from trapvine.data.source import Columns, reading
from trapvine.data.split_names import SPLIT_NAMES, column_key, split_of
from trapvine.data.tree import as_text

_FILE_COLUMNS = (
    *("file", "filename", "filepath", "path", "image", "imagepath", "imageid", "id"),
    *("filepaths", "imagename", "img", "imgpath"),
)
_LABEL_COLUMNS = ("label", "labels", "class", "classname", "classid", "category", "target")
_USUAL_WORDS = {"labels", "annotations", "metadata", *SPLIT_NAMES}
_PREVIEW_BYTES = 2**16
_HEADER_WITHIN_LINES = 20


@dataclass(frozen=True)
class LabelTable:
    path: Path
    lines: list[int]
    """Each row's line in the file."""
    files: list[str]
    labels: list[str] | None
    groups: list[str] | None
    spare: dict[str, list[str]]
    """The other columns."""


@dataclass(frozen=True)
class _Header:
    delimiter: str
    line: int
    """0 if the file has none."""
    names: list[str]
    places: dict[str, int]
    """The position of the `file` column, and of `label` and `group` if they exist."""


def has_usual_name(path: Path) -> bool:
    """Whether it is called as label files are, such as `labels.csv` or `train_labels.csv`."""
    return set(re.findall(r"t10k|[a-z]+", path.stem.lower()) or [""]) <= _USUAL_WORDS


def lists_images(path: Path, columns: Columns) -> bool:
    with reading(path), path.open("rb") as file:
        text = file.read(_PREVIEW_BYTES).decode("utf-8-sig", errors="replace")
    return (
        has_usual_name(path)
        or any(suffix in text.lower() for suffix in IMAGE_SUFFIXES)
        or _find_header(text, columns, ("file", "label")) is not None
    )


def read_table(path: Path, columns: Columns) -> LabelTable:
    """Only a test or validation table may lack the column of labels."""
    with reading(path):
        text = path.read_text(encoding="utf-8-sig")
    header = _find_header(text, columns, ("file", "label"))
    if header is None and split_of(path.name) in ("test", "calibration"):
        header = _find_header(text, columns, ("file",))
    if header is None:
        raise TrapvineError(
            f"{path} has no columns `{columns.image or 'file'}` and `{columns.label or 'label'}`. "
            "Rename them, set `image_column` and `label_column`, or remove the file."
        )
    width, delimiter = len(header.names), header.delimiter
    lines: list[int] = []
    cells: list[list[str]] = [[] for _ in range(width)]
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for row in reader:
            row = [as_text(unquoted(cell.strip())) for cell in row]
            if reader.line_num <= header.line or not any(row):
                continue
            if any(row[width:]):
                raise csv.Error(f"it has more than {width} cells; quote those with `{delimiter}`")
            lines.append(reader.line_num)
            for column, cell in itertools.zip_longest(cells, row[:width], fillvalue=""):
                column.append(cell)  # type: ignore[union-attr]
    except csv.Error as error:
        raise TrapvineError(f"Cannot read line {reader.line_num} of {path}: {error}.") from error
    if not lines:
        raise TrapvineError(f"{path} has a header and no rows. Complete or remove it.")
    roles = {role: cells[place] for role, place in header.places.items()}
    spare = {n: cells[i] for i, n in enumerate(header.names) if i not in header.places.values()}
    return LabelTable(path, lines, roles["file"], roles.get("label"), roles.get("group"), spare)


def _find_header(text: str, columns: Columns, required: tuple[str, ...]) -> _Header | None:
    roles = {
        "file": [columns.image] if columns.image else _FILE_COLUMNS,
        "label": [columns.label] if columns.label else _LABEL_COLUMNS,
        "group": [columns.group] if columns.group else [],
    }
    lines = text[:_PREVIEW_BYTES].splitlines()[:_HEADER_WITHIN_LINES]
    for (number, line), delimiter in itertools.product(enumerate(lines, 1), DELIMITERS):
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
        if number == 1 and len(cells) == len(required) and has_image_suffix(cells[0]):
            return _Header(delimiter, 0, list(required), {r: i for i, r in enumerate(required)})
        names = [as_text(cell.strip()) for cell in cells]
        keys = list(map(column_key, names))
        places = {}
        for role, usual in roles.items():
            if found := [keys.index(k) for k in map(column_key, map(as_text, usual)) if k in keys]:
                places[role] = found[0]
        if places.keys() >= set(required):
            return _Header(delimiter, number, names, places)
    return None
