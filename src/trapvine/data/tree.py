"""The files of one source, sorted into images and others."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from trapvine.core.errors import TrapvineError
from trapvine.core.progress import log
from trapvine.data.files import has_image_suffix, walk
from trapvine.data.images import is_image
from trapvine.data.source import MAX_IMAGES, Part, check_count, some
from trapvine.data.split_names import SPLIT_NAMES, split_of


@dataclass
class Tree:
    """What lies under `root`, as sorted relative paths with `/`. Only `hidden` has hidden ones."""

    root: Path
    images: list[str] = field(default_factory=list)
    others: list[str] = field(default_factory=list)
    folders: list[str] = field(default_factory=list)
    hidden: list[str] = field(default_factory=list)
    """Hidden images."""

    @classmethod
    def scan(cls, root: Path) -> "Tree":
        tree = cls(root)
        for path, is_folder, hidden in walk(root):
            if hidden:
                if has_image_suffix(path) and is_image(root / path):
                    tree.hidden.append(path)
            elif is_folder:
                tree.folders.append(path)
            elif has_image_suffix(path):
                tree.images.append(path)
                if len(tree.images) > MAX_IMAGES:
                    check_count(root, len(tree.images))
            else:
                tree.others.append(path)
        for paths in (tree.images, tree.others, tree.folders, tree.hidden):
            paths.sort(key=lambda path: as_text(path).replace("/", "\0"))
        return tree

    def unwrapped(self) -> "Tree":
        """Unpacking an archive often leaves the data inside one more folder."""
        if not self.folders or self.folders[0].lower() in SPLIT_NAMES:
            return self
        prefix = f"{self.folders[0]}/"
        visible = (self.images, self.others, self.folders[1:])
        if not all(path.startswith(prefix) for paths in visible for path in paths):
            return self
        images, others, folders = ([path[len(prefix) :] for path in paths] for paths in visible)
        hidden = [
            path[len(prefix) :] if path.startswith(prefix) else str((self.root / path).absolute())
            for path in self.hidden
        ]
        return Tree(self.root / prefix, images, others, folders, hidden).unwrapped()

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

    def unlisted(self, parts: Sequence[Part]) -> list[Part]:
        """The images that none of `parts` holds, without labels, in their top folder's split."""
        held = {file for part in parts for file in part.files or ()}
        prefix = f"{self.root}/"
        files = [path for path in self.images + self.hidden if prefix + path not in held]
        self.report_unused(files, "have no label")
        splits = [split_of(path.rpartition("/")[0].partition("/")[0]) or "train" for path in files]
        part = replace(self.part("train", files, [None] * len(files)), unlisted=True)
        return part.divide(np.array(splits, object))

    def report_unused(self, files: Sequence[str], reason: str) -> None:
        if files:
            log.warning("Files in %s that %s: %s", self.root, reason, some(files))


def image_files(folder: Path) -> list[Path]:
    """Every image below `folder`, by its suffix or by its content. Hidden ones count too."""
    images, others = [], []
    for path, is_folder, hidden in sorted(walk(folder, everything=True)):
        if is_folder:
            continue
        if (has_image_suffix(path) and not hidden) or is_image(folder / path):
            images.append(folder / path)
        elif not hidden:
            others.append(path)
    Tree(folder).report_unused(others, "are not images")
    return images


def file_name(path: str) -> str:
    return path.rpartition("/")[2]


def as_text(name: str) -> str:
    """A name in valid Unicode, with its accents spelt alike on macOS and elsewhere."""
    if name.isascii():
        return name
    valid = name.encode(errors="surrogateescape").decode(errors="backslashreplace")
    return unicodedata.normalize("NFC", valid)
