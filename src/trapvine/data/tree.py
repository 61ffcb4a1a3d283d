"""List a user's files, and tell from their names which split they belong to."""

import logging
import os
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from trapvine.core.errors import TrapvineError
from trapvine.data.files import IMAGE_SUFFIXES, has_image_suffix, walk
from trapvine.data.images import is_image
from trapvine.data.source import Part, check_count, reading, some

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev", "calibration"), "calibration"),
    **dict.fromkeys(("test", "testing", "t10k"), "test"),
}
_CLUTTER = {"__macosx", "__pycache__", "@eadir", "thumbs.db", "desktop.ini"}

log = logging.getLogger("trapvine")


@dataclass
class Tree:
    """What lies under `root`, as sorted relative paths with `/`. Hidden entries are left out."""

    root: Path
    images: list[str] = field(default_factory=list)
    others: list[str] = field(default_factory=list)
    folders: list[str] = field(default_factory=list)

    @classmethod
    def scan(cls, root: Path) -> "Tree":
        # Unpacking an archive often leaves the data inside one more folder.
        while len(entries := _entries(root)) == 1 and entries[0][1]:
            if entries[0][0].lower() in SPLIT_NAMES:
                break
            root = root / entries[0][0]
        tree = cls(root)
        tree._add("")
        return tree

    def _add(self, prefix: str) -> None:
        for name, is_folder in _entries(self.root / prefix):
            if is_folder:
                self.folders.append(prefix + name)
                self._add(f"{prefix}{name}/")
            else:
                kind = self.images if name.lower().endswith(IMAGE_SUFFIXES) else self.others
                kind.append(prefix + name)
        check_count(self.root, len(self.images))

    def find(self, pattern: str) -> list[str]:
        """The files, images apart, whose name matches a regular expression."""
        matches = re.compile(pattern, re.IGNORECASE).fullmatch
        return [path for path in self.others if matches(file_name(path))]

    def by_split(self, files: Sequence[str]) -> dict[Path, str]:
        """Each file's split. If no name gives one, all are for training."""
        splits = {self.root / path: split for path in files if (split := split_of(path))}
        if not splits:
            return {self.root / path: "train" for path in files}
        self.report_unused([path for path in files if not split_of(path)], "name no split")
        homes = {path.parent for path, split in splits.items() if split == "train"}
        if len(homes) > 1:
            raise TrapvineError(
                f"{some(sorted(homes))} each hold training data. Point `path` at one of them."
            )
        return splits

    def part(
        self, split: str, files: Sequence[str], labels: Sequence, groups: Sequence | None = None
    ) -> Part:
        """The part that these image files make up."""
        prefix = f"{self.root}/"
        paths = [path if path[0] == "/" else prefix + path for path in files]
        return Part(
            self.root,
            split,
            np.array(labels, object),
            lambda positions: (paths[position] for position in positions),
            names=[as_text(path) for path in files],
            files=paths,
            groups=None if groups is None else np.array(groups, object),
        )

    def report_unused(self, files: Sequence[str], reason: str) -> None:
        if files:
            names = some(map(as_text, files))
            log.warning("Left out the files in %s that %s: %s", self.root, reason, names)


def image_files(folder: Path) -> list[Path]:
    """Every image below `folder`, by its suffix or by its content. Hidden ones count too."""
    images, others = [], []
    for path, is_folder, hidden in sorted(walk(folder)):
        if is_folder:
            continue
        if (has_image_suffix(path) and not hidden) or is_image(folder / path):
            images.append(folder / path)
        elif not hidden:
            others.append(path)
    Tree(folder).report_unused(others, "are not images")
    return images


def _entries(folder: Path) -> list[tuple[str, bool]]:
    with reading(folder), os.scandir(folder) as entries:
        listed = [
            (entry.name, entry.is_dir())
            for entry in entries
            if not entry.name.startswith(".") and entry.name.lower() not in _CLUTTER
        ]
    return sorted(listed, key=lambda entry: as_text(entry[0]))


def file_name(path: str) -> str:
    return path.rpartition("/")[2]


def split_of(path: str) -> str | None:
    """The split that the last such word in a path names, as in `data/test-00000.parquet`."""
    words = re.findall(r"t10k|[a-z]+", path.lower())
    return next((SPLIT_NAMES[word] for word in reversed(words) if word in SPLIT_NAMES), None)


def as_text(name: str) -> str:
    """A name in valid Unicode, with its accents spelt alike on macOS and elsewhere."""
    if name.isascii():
        return name
    valid = name.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return unicodedata.normalize("NFC", valid)
