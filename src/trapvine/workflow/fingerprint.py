"""Hash a user's files by content, so that a change reruns their jobs and a `touch` does not."""

import functools
import json
import os
import posixpath
import stat
from pathlib import Path

from trapvine.core.errors import TrapvineError
from trapvine.core.seeds import digest, file_hash
from trapvine.data.files import TABLE_SUFFIXES, class_lists, has_image_suffix, walk
from trapvine.workflow.references import references

CACHE = Path(".snakemake/fingerprints")
_RECORD_FORMAT = 2
# A study's own files, which lie among the images if those are in the working directory.
_NOT_DATA = (".yaml", ".yml", ".py", ".pyc", ".log", ".out", ".md")

Entry = list
"""A file's hash, its size and times, and the files that it refers to."""


@functools.cache
def fingerprint(path: Path, submitting: bool) -> str:
    """One hash for every file that reading `path` reads.

    Only the `submitting` host looks at the files, and it reads only those that changed.
    """
    record = CACHE / f"{digest(str(path), _RECORD_FORMAT)}.json"
    known = json.loads(record.read_bytes()) if record.exists() else {}
    if submitting:
        before, known = known, _look(path, known)
        if known != before:
            from trapvine.core.artifacts import atomic  # numpy is slow to import for a dry run

            with atomic(record) as temporary:
                temporary.write_text(json.dumps(known))
    return digest({name: entry[0] for name, entry in known.items()})


def _look(path: Path, before: dict[str, Entry]) -> dict[str, Entry]:
    """An entry for each file, by its path from the folder that holds the data."""
    folder, names = _files(path)

    def entry(name: str) -> Entry | None:
        file = name if name[0] == "/" else f"{folder}/{name}"
        try:
            status = os.stat(file)  # noqa: PTH116
            if not stat.S_ISREG(status.st_mode):
                return None
            stamp = [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
            if name in before and before[name][1] == stamp:
                return before[name]
            named = {posixpath.join(posixpath.dirname(name), other) for other in references(file)}
            return [file_hash(Path(file)), stamp, sorted(named - names)]
        except OSError as error:
            if name in names:
                raise TrapvineError(f"Could not read {file}: {error.strerror}.") from None
            return None  # a cell that looks like a path need not be one

    known = {name: found for name in names if (found := entry(name))}
    elsewhere = {other for *_, others in known.values() for other in others} - names
    return known | {name: found for name in elsewhere if (found := entry(name))}


def _files(path: Path) -> tuple[Path, set[str]]:
    if not path.exists():
        return path, set()
    if path.is_file() and path.suffix.lower() not in TABLE_SUFFIXES:
        classes = class_lists(path.parent) if path.suffix.lower() in (".parquet", ".npz") else []
        return path.parent, {file.name for file in (path, *classes)}
    # A label file may give just the end of an image's path, so all that lies beside it counts.
    folder = path if path.is_dir() else path.parent
    names = {
        name
        for name, is_folder, hidden in walk(folder)
        if not is_folder and (has_image_suffix(name) if hidden else not name.endswith(_NOT_DATA))
    }
    return folder, names if path.is_dir() else names | {path.name}
