"""The other files that a user's file names, and that are read with it wherever they lie."""

import csv
import mmap
import posixpath
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from trapvine.data.files import DELIMITERS, TABLE_SUFFIXES

# An ONNX tensor's `location` entry, and the length of its value as a protobuf varint.
_ONNX_LOCATION = re.compile(rb"\x0a\x08location\x12([\x00-\x7f]|[\x80-\xff][\x00-\x7f])")


def references(file: str) -> set[str]:
    """Paths from the file's folder, or absolute ones. Some may name no file."""
    name = file.lower()
    if name.endswith(TABLE_SUFFIXES):
        found = _in_table(Path(file))
    elif name.endswith(".parquet"):
        found = _in_parquet(file)
    elif name.endswith(".onnx"):
        found = _in_onnx(Path(file))
    else:
        return set()
    return {posixpath.normpath(path) for path in found if "\0" not in path and "://" not in path}


def _in_table(file: Path) -> Iterator[str]:
    """Any cell that looks like a path, since a setting may choose any column."""
    text = unicodedata.normalize("NFC", file.read_text("utf-8-sig", "replace")).replace("\\", "/")
    for delimiter in filter(text.__contains__, DELIMITERS):
        try:
            for row in csv.reader(text.split("\n"), delimiter=delimiter, skipinitialspace=True):
                if len(row) > 1:
                    yield from (c for c in map(str.strip, row) if "/" in c or c.startswith("."))
        except csv.Error:  # it is not a table with this delimiter
            continue


def _in_parquet(file: str) -> Iterator[str]:
    """Paths that stand in for an image's bytes."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(file) as parquet:
            groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
            chunks = [group.column(n) for group in groups for n in range(group.num_columns)]
            lacking = {
                chunk.path_in_schema.removesuffix(".bytes")
                for chunk in chunks
                if not (chunk.statistics and chunk.statistics.null_count == 0)
            }
            for field in parquet.schema_arrow:
                if pa.types.is_struct(field.type) and field.type.get_field_index("path") >= 0:
                    if field.name not in lacking and field.type.get_field_index("bytes") >= 0:
                        continue
                    column = f"{field.name}.path"
                elif field.type in (pa.string(), pa.large_string()):
                    column = field.name
                else:
                    continue
                cells = parquet.read([column]).flatten()[0].unique().to_pylist()
                yield from (cell for cell in cells if cell and ("/" in cell or "." in cell))
    except (pa.ArrowException, OSError):  # the job that reads it says what is wrong
        return


def _in_onnx(file: Path) -> Iterator[str]:
    """The files of weights kept outside the model."""
    if not file.stat().st_size:
        return
    with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
        for match in _ONNX_LOCATION.finditer(data):
            length = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(match[1]))
            yield data[match.end() : match.end() + length].decode(errors="replace")
