"""Images that CSV files list, with their labels."""

import posixpath
import re
from collections import defaultdict
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from trapvine.core.errors import TrapvineError
from trapvine.data.classes import listed_classes
from trapvine.data.files import has_image_suffix
from trapvine.data.layouts.label_table import LabelTable, read_table
from trapvine.data.source import Columns, Part, reading, some
from trapvine.data.split_names import split_column, split_folders, split_of
from trapvine.data.tree import Tree, as_text, file_name

# What pandas, R and spreadsheets write for no value. Among words, `NA` may be a class.
_NO_VALUE = re.compile(r"|nan|-?inf|n/a|<na>|null|\?|#[a-z/0]+[!?]|#n/a", re.IGNORECASE)
_NO_NUMBER = re.compile(r"na|none|-", re.IGNORECASE)


def read_csvs(tree: Tree, splits: dict[Path, str], columns: Columns) -> list[Part]:
    """An image's split comes from a column, or else from the CSV's name or the image's folder."""
    finder = _Finder(tree)
    parts = []
    listed_at: dict[str, tuple[Path, int]] = {}
    for path, usual_split in splits.items():
        table = read_table(path, columns)
        given = split_column(path, usual_split, table.spare, table.lines)
        files = []
        for row, (line, name) in enumerate(zip(table.lines, table.files, strict=True)):
            file = finder.find(name, path, line, usual_split if given is None else given[row])
            if file in listed_at:
                other, other_line = listed_at[file]
                raise TrapvineError(
                    f"Line {line} of {path} lists {file} a second time, after line {other_line} "
                    f"of {other}. Remove one of the two."
                )
            listed_at[file] = path, line
            files.append(file)
        missing = _missing_labels(set(table.labels or ()), tree.root)
        labels = [None if cell in missing else cell for cell in table.labels or [""] * len(files)]
        groups = [group or None for group in table.groups] if table.groups else None
        if given is None and usual_split == "train":
            given = _splits_of_folders(files, table)
        part = replace(tree.part(usual_split, files, labels, groups), origin=path)
        parts += _objecting(part, table, given).divide(given)
    return parts


def _missing_labels(cells: set[str], folder: Path) -> set[str]:
    missing = {"", *filter(_NO_VALUE.fullmatch, cells)}
    if all(_NO_NUMBER.fullmatch(cell) or cell[0].isdigit() for cell in cells - missing):
        missing.update(filter(_NO_NUMBER.fullmatch, cells))
    return missing - set(listed_classes(folder)[0] or ())


def _objecting(part: Part, table: LabelTable, splits: np.ndarray | None) -> Part:
    """The part, with an objection if a training image lacks its label."""
    for row, label in enumerate(part.labels):
        if label is None and (part.split if splits is None else splits[row]) == "train":
            where = f"Line {table.lines[row]} of {table.path}"
            cell = table.labels and table.labels[row]
            fix = f" or, if `{cell}` is a class, list the classes in a classes.txt" if cell else ""
            return replace(part, objection=f"{where} lacks a label. Complete or remove it{fix}.")
    return part


def _splits_of_folders(files: list[str], table: LabelTable) -> np.ndarray | None:
    folders = [file.rpartition("/")[0] for file in files]
    depth, splits = split_folders(set(folders), set(table.labels or ()))
    if "train" not in splits.values():
        return None
    names = ("".join(folder.split("/")[depth : depth + 1]) for folder in folders)
    return np.array([splits.get(name, "train") for name in names], object)


class _Finder:
    """Finds an image by its path, or by the end of its path; the extension may be left off."""

    def __init__(self, tree: Tree) -> None:
        self.tree, self.root = tree, tree.root
        self.known = set(tree.images)

    @cached_property
    def by_stem(self) -> dict[str, list[str]]:
        # The folder of a CSV that is named by itself may be vast, so it is listed only if needed.
        paths = defaultdict(list)
        for path in self.tree.images or Tree.scan(self.root).images:
            paths[_stem(file_name(as_text(path)))].append(path)
        return paths

    def find(self, name: str, table: Path, line: int, split: str) -> str:
        """The image's path from the tree's root, or its absolute path."""
        if name in self.known and table.parent == self.root:
            return name
        where = f"Line {line} of {table}"
        if not name:
            raise TrapvineError(f"{where} lacks a file name. Complete or remove it.")
        name = posixpath.normpath(name.replace("\\", "/"))
        beside = table.parent / name
        with reading(beside):
            if beside.is_file():
                return beside.absolute().as_posix().removeprefix(f"{self.root.absolute()}/")
        # A program that ran in the folder above may have written the root's name too.
        ending = "/" + name.removeprefix(f"{self.root.absolute().name}/")
        matches = [
            path
            for path in self.by_stem.get(_stem(file_name(name)), [])
            if f"/{as_text(path)}".endswith(ending) or f"/{_stem(as_text(path))}".endswith(ending)
        ]
        if len(matches) > 1:  # train/1.png and test/1.png
            matches = [m for m in matches if split_of(m.rpartition("/")[0]) == split] or matches
        if not matches:
            raise TrapvineError(f"{where} lists `{name}`, which is not in {self.root}.")
        if len(matches) > 1:
            raise TrapvineError(f"{where} could mean any of {some(matches)}. Give the whole path.")
        return matches[0]


def _stem(name: str) -> str:
    return name.rpartition(".")[0] if has_image_suffix(name) else name
