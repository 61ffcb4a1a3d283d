"""Hash a user's files by content, so that a change reruns their jobs and a `touch` does not."""

import functools
import hashlib
import json
import os
from collections.abc import Iterator
from pathlib import Path

from trapvine.core.errors import TrapvineError
from trapvine.core.seeds import digest

CACHE = Path(".snakemake/fingerprints")
# A study's own files, which lie among the images if those are in the working directory.
_NOT_DATA = (".yaml", ".yml", ".py", ".pyc", ".log", ".out", ".md")


@functools.cache
def fingerprint(path: Path, submitting: bool) -> str:
    """Only the `submitting` host looks at the files, and it reads only those that changed."""
    record = CACHE / f"{digest(str(path))}.json"
    known = json.loads(record.read_bytes()) if record.exists() else {}
    if submitting:
        before, known = known, {}
        for name, file in _files(path):
            try:
                status = file.stat()
                stamp = [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
                unchanged = name in before and before[name][1:] == stamp
                known[name] = before[name] if unchanged else [file_hash(file), *stamp]
            except OSError as error:
                raise TrapvineError(f"Could not read {file}: {error.strerror}.") from None
        if known != before:
            from trapvine.core.artifacts import atomic  # numpy is slow to import for a dry run

            with atomic(record) as temporary:
                temporary.write_text(json.dumps(known))
    return digest({name: entry[0] for name, entry in known.items()})


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def _files(path: Path) -> Iterator[tuple[str, Path]]:
    if path.suffix.lower() == ".csv":
        path = path.parent  # it lists images that lie beside it
    if path.is_file():
        # An ONNX model may keep its weights in `model.onnx.data`.
        siblings = [path, path.with_name(f"{path.name}.data")]
        yield from ((file.name, file) for file in siblings if file.exists())
        return
    ours = {Path("results").resolve(), Path("downloads").resolve()}
    for folder, subfolders, names in os.walk(path, followlinks=True):
        subfolders[:] = [
            name
            for name in subfolders
            if _counts(name) and Path(folder, name).resolve() not in ours
        ]
        prefix = os.path.relpath(folder, path)
        yield from ((f"{prefix}/{name}", Path(folder, name)) for name in names if _counts(name))


def _counts(name: str) -> bool:
    return not name.startswith((".", "__MACOSX")) and not name.endswith(_NOT_DATA)
