"""Write and read every file that trapvine stores: safetensors, Parquet and JSON.

Each file carries a header with its format version and, inside a job, its provenance.
"""

import glob
import itertools
import json
import math
import os
import shutil
import socket
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import safetensors
import safetensors.numpy

from trapvine.core.errors import TrapvineError
from trapvine.core.folders import CONTENTS_FILE, record_contents, recorded_contents

if TYPE_CHECKING:
    import pandas as pd

FORMAT_VERSION = 1
HEADER_KEY = "trapvine"

Header = dict[str, Any]

provenance: ContextVar[Header | None] = ContextVar("provenance", default=None)


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary name for a file or folder, and rename it to `path` on success.

    A folder replaces only what an earlier one wrote there, so a user's files in it stay.
    """
    temporary = path.with_name(f".{socket.gethostname()}-{os.getpid()}~{path.name}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        _remove(temporary)
        yield temporary
        for written in filter(Path.is_file, [temporary, *temporary.glob("*")]):
            # Network file systems report a full disk only now.
            with written.open("rb+") as file:
                os.fsync(file.fileno())
        if temporary.is_dir():
            _replace_folder(temporary, path)
        else:
            temporary.replace(path)
    except (OSError, safetensors.SafetensorError) as error:
        raise TrapvineError(f"Could not write {path}: {error}") from error
    finally:
        _remove(temporary)


def _replace_folder(new: Path, folder: Path) -> None:
    names = record_contents(new)
    if not folder.is_dir():
        new.replace(folder)
        return
    # All the old files go first, so that a reader never meets old and new ones together.
    for name in {*recorded_contents(folder), *names}:
        _remove(folder / name)
    for name in CONTENTS_FILE, *names:
        (new / name).replace(folder / name)


def remove_leftovers(path: Path) -> None:
    """Delete what killed writers of `path` left. Nothing else may be writing it."""
    for temporary in path.parent.glob(f".*~{glob.escape(path.name)}"):
        _remove(temporary)


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    elif os.path.lexists(path):
        path.unlink()


def make_header(**fields: Any) -> Header:
    return {"format": FORMAT_VERSION, "provenance": provenance.get(), **fields}


def write_json(path: Path, **fields: Any) -> None:
    with atomic(path) as temporary:
        temporary.write_text(json.dumps(make_header(**fields), indent=1), encoding="utf-8")


def write_arrays(path: Path, arrays: Mapping[str, Any], **fields: Any) -> None:
    """Store numpy arrays or CPU tensors."""
    contiguous = {name: np.require(array, requirements="C") for name, array in arrays.items()}
    with atomic(path) as temporary:
        temporary.write_bytes(
            safetensors.numpy.save(contiguous, {HEADER_KEY: json.dumps(make_header(**fields))})
        )


def arrays_header(layout: Mapping[str, tuple[np.dtype, Sequence[int]]], **fields: Any) -> bytes:
    """The start of a safetensors file, for arrays whose bytes follow in the order of `layout`.

    The safetensors library writes only what is in memory at once.
    """
    header: Header = {"__metadata__": {HEADER_KEY: json.dumps(make_header(**fields))}}
    end = 0
    for name, (dtype, shape) in layout.items():
        start, end = end, end + dtype.itemsize * math.prod(shape)
        code = "BOOL" if dtype.kind == "b" else f"{dtype.kind.upper()}{8 * dtype.itemsize}"
        header[name] = {"dtype": code, "shape": list(shape), "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text


def join_arrays(path: Path, parts: Sequence[Path], **fields: Any) -> None:
    """Concatenate the arrays of several files along their first axis, holding one at a time."""
    first, count = read_arrays(parts[0], slice(1)) if parts else {}, sum(map(count_rows, parts))
    # The widest types come first, so that every array is aligned.
    names = sorted(first, key=lambda name: -first[name].itemsize)
    layout = {name: (first[name].dtype, (count, *first[name].shape[1:])) for name in names}
    with atomic(path) as temporary, temporary.open("wb") as joined:
        joined.write(arrays_header(layout, **fields))
        for name, part in itertools.product(names, parts):
            with safetensors.safe_open(part, "numpy") as file:
                joined.write(file.get_tensor(name).data)


def write_table(path: Path, table: "pd.DataFrame", **fields: Any) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    arrow = pa.Table.from_pandas(table, preserve_index=False)
    metadata = arrow.schema.metadata | {HEADER_KEY: json.dumps(make_header(**fields))}
    with atomic(path) as temporary:
        pq.write_table(arrow.replace_schema_metadata(metadata), temporary)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, KeyError, TypeError, safetensors.SafetensorError) as error:
        # Snakemake marks the folders that it rebuilds only as a whole.
        whole = path.parent if path.with_name(".snakemake_timestamp").exists() else "it"
        raise TrapvineError(
            f"{path} is missing, cut short or not a trapvine file ({error}). "
            f"If the workflow made it, delete {whole} and run again."
        ) from error


def read_header(path: Path) -> Header:
    """The header of any artifact. For a JSON artifact, that is the whole file."""
    with _reading(path):
        if path.suffix == ".safetensors":
            with safetensors.safe_open(path, "numpy") as file:
                text = file.metadata()[HEADER_KEY]
        elif path.suffix == ".parquet":
            import pyarrow.parquet as pq

            text = pq.read_schema(path).metadata[HEADER_KEY.encode()]
        else:
            text = path.read_bytes()
        header: Header = json.loads(text)
        too_new = header["format"] > FORMAT_VERSION
    if too_new:
        raise TrapvineError(
            f"{path} has format {header['format']}, and this trapvine reads up to "
            f"{FORMAT_VERSION}. Upgrade trapvine."
        )
    return header


def read_arrays(path: Path, rows: slice | None = None) -> dict[str, np.ndarray]:
    """Every array or, of arrays with one length, only `rows`."""
    read_header(path)
    with _reading(path):
        if rows is None:
            return safetensors.numpy.load_file(path)
        start, stop, _ = rows.indices(count_rows(path))
        with safetensors.safe_open(path, "numpy") as file:
            return {name: file.get_slice(name)[start:stop] for name in file.offset_keys()}


def count_rows(path: Path) -> int:
    """The length of a file's arrays, or 0 if it has none."""
    with _reading(path), safetensors.safe_open(path, "numpy") as file:
        return max((file.get_slice(name).get_shape()[0] for name in file.offset_keys()), default=0)


def read_table(path: Path) -> "pd.DataFrame":
    import pandas as pd

    read_header(path)
    with _reading(path):
        return pd.read_parquet(path)
