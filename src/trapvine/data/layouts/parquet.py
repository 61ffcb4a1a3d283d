"""Parquet in the Hugging Face style: a column of encoded images, and one of labels."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from trapvine.core.errors import TrapvineError
from trapvine.data.images import Picture
from trapvine.data.source import Columns, Part, check_count, pick_column, pick_label, reading
from trapvine.data.split_names import is_split_column, split_column

_BATCH_ROWS = 64
_PLAIN_TYPES = (pa.string(), pa.large_string(), pa.bool_())


def read_parquet(path: Path, split: str, columns: Columns) -> list[Part]:
    with reading(path), pq.ParquetFile(path) as file:
        check_count(path, file.metadata.num_rows)
        schema = file.schema_arrow
        usual_images, usual_labels = ["image", "img"], ["label", "labels", "fine_label"]
        image = pick_column(
            path, schema.names, [columns.image] if columns.image else usual_images, "image_column"
        )
        label = pick_label(path, split, schema.names, columns, usual_labels)

        def values(column: str) -> np.ndarray:
            table = file.read([column]).flatten()
            if table.num_columns != 1 or pa.types.is_nested(table[0].type):
                raise TrapvineError(f"`{column}` in {path} should hold one value for each image.")
            return np.array(table[0].to_pylist(), object)

        kind = schema.field(image).type
        named = pa.types.is_struct(kind) and kind.get_field_index("path") >= 0
        features = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
        part = Part(
            path,
            split,
            values(label) if label else np.full(file.metadata.num_rows, None),
            lambda rows: _pictures(path, image, rows),
            names=[name or "" for name in values(f"{image}.path")] if named else None,
            groups=values(str(columns.group)) if columns.group in schema.names else None,
            classes=features.get("info", {}).get("features", {}).get(label, {}).get("names"),
        )
        spare = [
            field.name
            for field in schema
            if field.name not in (image, label, columns.group)
            and (is_split_column(field.name) or field.type in _PLAIN_TYPES)
        ]
        return part.divide(split_column(path, split, {name: values(name) for name in spare}))


def _pictures(path: Path, column: str, rows: np.ndarray) -> Iterator[Picture]:
    # Without a buffer, pyarrow loads a whole row group, which may be the whole file.
    with reading(path), pq.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
        wanted = np.isin(np.arange(file.metadata.num_rows), rows)
        batches = file.iter_batches(_BATCH_ROWS, columns=[column], use_threads=False)
        cells = (cell for batch in batches for cell in batch[0].to_pylist())
        for row, cell in enumerate(cells):
            if not wanted[row]:
                continue
            content = cell.get("bytes") or cell.get("path") if isinstance(cell, dict) else cell
            if not isinstance(content, bytes | str):
                raise TrapvineError(
                    f"Row {row} of {path} has no encoded image in `{column}`. "
                    "Store the bytes of an image file there."
                )
            yield content if isinstance(content, bytes) else path.parent / content
