"""List a user's files. This imports nothing heavy: every dry run loads it."""

import os
from collections.abc import Iterator
from pathlib import Path

from trapvine.config.catalogue import BUILT_IN
from trapvine.core.errors import TrapvineError

_READABLE = ".jpg .jpeg .jpe .jfif .png .webp .ppm .pgm .pbm .pnm .bmp .gif .tif .tiff"
_UNREADABLE = ".heic .heif .avif .jp2 .jxl .dcm .tga"
# Images in other formats count too, so that they are refused and not skipped as stray files.
IMAGE_SUFFIXES = (*_READABLE.split(), *_UNREADABLE.split())
TABLE_SUFFIXES = (".csv", ".tsv")
DELIMITERS = ",;\t|"

_CLUTTER = {"__macosx", "@eadir", "thumbs.db", "desktop.ini"}
_TOOL_FOLDERS = {".git", ".dvc", ".snakemake", ".venv", "__pycache__"}
_STUDY_FOLDERS = {"results", *(f"downloads/{name}" for name in BUILT_IN)}


def walk(root: Path, everything: bool = False) -> Iterator[tuple[str, bool, bool]]:
    """Each entry below `root`: its relative path, whether it is a folder, and whether it is hidden.

    Links are followed. Unless `everything` is asked for, tools' folders such as `.git` are
    skipped, and so is what a study that ran in `root` wrote.
    """
    tools = set() if everything else _TOOL_FOLDERS
    study = _STUDY_FOLDERS if not everything and (root / ".snakemake").exists() else set()

    def below(prefix: str, in_hidden: bool) -> Iterator[tuple[str, bool, bool]]:
        try:
            with os.scandir(root / prefix) as entries:
                listed = [(entry.name, entry.is_dir()) for entry in entries]
        except OSError as error:
            raise TrapvineError(f"Cannot read {root / prefix}: {error.strerror}.") from error
        for name, is_folder in listed:
            path = prefix + name
            hidden = in_hidden or name[0] == "." or name.lower() in _CLUTTER
            if not is_folder:
                yield path, False, hidden
            elif not (name in tools or path in study or _is_loop(root / path)):
                yield path, True, hidden
                yield from below(f"{path}/", hidden)

    return below("", False)


def has_image_suffix(path: str) -> bool:
    return path.lower().endswith(IMAGE_SUFFIXES)


def class_lists(folder: Path) -> list[Path]:
    return list(folder.glob("[Cc]lasses.[Tt][Xx][Tt]"))


def _is_loop(folder: Path) -> bool:
    return folder.is_symlink() and folder.parent.resolve().is_relative_to(folder.resolve())
