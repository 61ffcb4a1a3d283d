"""A CSV of file names and labels, beside the images."""

import csv
import io
import itertools
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from trapvine.core.errors import TrapvineError
from trapvine.data.files import IMAGE_SUFFIXES
from trapvine.data.source import Columns, Part, reading, some
from trapvine.data.tree import SPLIT_NAMES, Tree, as_text, file_name

SUFFIXES = (".csv", ".tsv")
_FILE_COLUMNS = ("file", "filename", "filepath", "path", "image", "imagepath", "imageid", "id")
_LABEL_COLUMNS = ("label", "labels", "class", "classname", "classid", "category", "target")
_USUAL_STEMS = {"labels", "annotations", "metadata", *SPLIT_NAMES}
_PREVIEW_BYTES = 2**16
_HEADER_WITHIN_LINES = 20

Row = dict[str, str]


def find_csvs(tree: Tree, columns: Columns) -> list[str]:
    """The CSVs that list images, as opposed to stray ones."""

    def lists_images(path: Path) -> bool:
        with reading(path), path.open("rb") as file:
            text = file.read(_PREVIEW_BYTES).decode("utf-8-sig", errors="replace")
        return (
            path.stem.lower() in _USUAL_STEMS
            or any(suffix in text.lower() for suffix in IMAGE_SUFFIXES)
            or _find_header(text, columns) is not None
        )

    files = [path for path in tree.find(r".*\.[ct]sv") if path.count("/") <= 1]
    return [path for path in files if lists_images(tree.root / path)]


def read_csvs(tree: Tree, splits: dict[Path, str], columns: Columns) -> list[Part]:
    finder = _Finder(tree)
    parts, seen = [], set()
    for path, usual_split in splits.items():
        listed = defaultdict(list)
        for line, row in read_rows(path, columns):
            where = f"Line {line} of {path}"
            if not row.get("file") or not row.get("label"):
                raise TrapvineError(f"{where} lacks a file name or a label. Complete or remove it.")
            split = SPLIT_NAMES.get(row.get("split", usual_split).lower())
            if split is None:
                raise TrapvineError(
                    f"{where} has the split `{row['split']}`. Use train, val or test."
                )
            file = finder.find(row["file"], path, split, where)
            if file in seen:
                raise TrapvineError(f"{where} lists {file} a second time. Remove one of the two.")
            seen.add(file)
            listed[split].append((file, row["label"], row.get("group")))
        if not listed:
            raise TrapvineError(f"{path} has a header and no rows. Complete or remove it.")
        for split, entries in listed.items():
            files, labels, groups = zip(*entries, strict=True)
            known = [group or None for group in groups] if groups[0] is not None else None
            parts.append(tree.part(split, files, labels, known))
    tree.report_unused([path for path in tree.images if path not in seen], "no CSV lists")
    return parts


def read_rows(path: Path, columns: Columns) -> Iterator[tuple[int, Row]]:
    """Line numbers and rows, with the keys `file`, `label` and perhaps `group` and `split`."""
    with reading(path):
        text = path.read_text(encoding="utf-8-sig")
    header = _find_header(text, columns)
    if header is None:
        raise TrapvineError(
            f"{path} has no columns `{columns.image or 'file'}` and `{columns.label or 'label'}`. "
            "Rename them, set `image_column` and `label_column`, or remove the file."
        )
    delimiter, header_line, width, places = header
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            cells = [as_text(cell.strip()) for cell in cells]
            if reader.line_num <= header_line or not any(cells):
                continue
            if any(cells[width:]):
                raise csv.Error(f"it has more than {width} cells; quote those with `{delimiter}`")
            cells += [""] * width
            yield reader.line_num, {role: cells[place] for role, place in places.items()}
    except csv.Error as error:
        raise TrapvineError(f"Cannot read line {reader.line_num} of {path}: {error}.") from error


def _find_header(text: str, columns: Columns) -> tuple[str, int, int, dict[str, int]] | None:
    """The delimiter, the header's line (0 for none), its cell count and the place of each role."""
    roles = {
        "file": [columns.image] if columns.image else _FILE_COLUMNS,
        "label": [columns.label] if columns.label else _LABEL_COLUMNS,
        "group": [columns.group] if columns.group else [],
        "split": ["split"],
    }
    lines = text[:_PREVIEW_BYTES].splitlines()[:_HEADER_WITHIN_LINES]
    for (number, line), delimiter in itertools.product(enumerate(lines, 1), ",;\t|"):
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
        if number == 1 and len(cells) == 2 and cells[0].lower().endswith(IMAGE_SUFFIXES):
            return delimiter, 0, 2, {"file": 0, "label": 1}
        keys = [_key(cell) for cell in cells]
        places = {}
        for role, names in roles.items():
            if found := [keys.index(key) for key in map(_key, names) if key in keys]:
                places[role] = found[0]
        if "file" in places and "label" in places:
            return delimiter, number, len(cells), places
    return None


def _key(column: str) -> str:
    return re.sub(r"[\s_-]", "", as_text(column)).lower()


class _Finder:
    """Finds an image by its path, or by the end of its path; the extension may be left off."""

    def __init__(self, tree: Tree) -> None:
        self.tree, self.root = tree, tree.root

    @cached_property
    def by_stem(self) -> dict[str, list[str]]:
        # The folder of a CSV that is named by itself may be vast, so it is listed only at need.
        paths = defaultdict(list)
        for path in self.tree.images or Tree.scan(self.root).images:
            paths[_stem(file_name(as_text(path)))].append(path)
        return paths

    def find(self, name: str, table: Path, split: str, where: str) -> str:
        name = posixpath.normpath(name.replace("\\", "/"))
        beside = table.parent / name
        with reading(beside):
            if beside.is_file():
                return beside.absolute().as_posix().removeprefix(f"{self.root.absolute()}/")
        matches = [
            path
            for path in self.by_stem.get(_stem(file_name(name)), [])
            if f"/{as_text(path)}".endswith(f"/{name}")
            or f"/{_stem(as_text(path))}".endswith(f"/{name}")
        ]
        if len(matches) > 1:  # train/1.png and test/1.png
            in_split = [m for m in matches if SPLIT_NAMES.get(m.partition("/")[0].lower()) == split]
            matches = in_split or matches
        if not matches:
            raise TrapvineError(f"{where} lists `{name}`, which is not in {self.root}.")
        if len(matches) > 1:
            raise TrapvineError(f"{where} could mean any of {some(matches)}. Give the whole path.")
        return matches[0]


def _stem(name: str) -> str:
    return name.rpartition(".")[0] if name.lower().endswith(IMAGE_SUFFIXES) else name
