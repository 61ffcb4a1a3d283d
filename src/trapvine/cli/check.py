"""`trapvine check`: classify and flag image files."""

import argparse
import csv
import json
import os
import sys
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from trapvine.core.errors import TrapvineError
from trapvine.core.spreadsheet import as_text
from trapvine.data.tree import image_files
from trapvine.deploy.summary import summary

if TYPE_CHECKING:
    from torch import Tensor

    from trapvine.deploy.guard import Guard

_FILES_AT_ONCE = 256
_COLUMNS = ("file", "label", "class", "flagged", "score", "filters", "error")

Row = dict[str, Any]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Exits with 0 if all are clean, 1 if any is flagged, and 2 on an error."
    parser.add_argument("guard", type=Path, metavar="GUARD", help="results/guards/DATASET/DETECTOR")
    parser.add_argument("images", type=Path, nargs="+", metavar="IMAGES", help="files or folders")
    parser.add_argument("--format", choices=["table", "csv", "json"], default="table")
    parser.add_argument(
        "--allow",
        action="append",
        default=[],
        metavar="MODULE:NAME",
        help="code that it may import",
    )


def check(guard: Path, images: Sequence[Path], format: str, allow: Sequence[str]) -> int:
    from trapvine.deploy.guard import Guard  # so that --help does not wait for torch

    loaded = Guard.load(guard, allow=allow)
    rows = _judged(loaded, (each for path in images for each in _decoded(loaded, path)))
    errors = [f"trapvine: {row['error']}" for row in rows if row["error"]]
    try:
        {"table": _print_table, "csv": _print_csv, "json": _print_json}[format](rows)
        sys.stdout.flush()
    finally:  # also when the reader of the rows has gone, as `head` does
        print(*map(_printable, summary(loaded.about) + errors), sep="\n", file=sys.stderr)
    return 2 if errors else int(any(row["flagged"] for row in rows))


def _decoded(guard: "Guard", path: Path) -> Iterator[tuple[Path, "Tensor | str"]]:
    """Each image at or below `path`, ready for the guard, or else what is wrong with it."""
    try:
        if not path.is_dir():
            yield path, guard.preprocess(path)
        elif files := image_files(path):
            for file in files:
                yield from _decoded(guard, file)
        else:
            yield path, f"{path} holds no images."
    except (TrapvineError, OSError) as error:
        yield path, str(error)


def _judged(guard: "Guard", decoded: Iterator[tuple[Path, "Tensor | str"]]) -> list[Row]:
    rows: list[Row] = []
    while batch := list(islice(decoded, _FILES_AT_ONCE)):
        verdict = guard.check([image for _, image in batch if not isinstance(image, str)])
        labels, flagged, scores = verdict.labels, verdict.flagged, verdict.scores
        columns = labels.tolist(), verdict.names, flagged.tolist(), scores.tolist(), verdict.filters
        outcomes = zip(*columns, strict=True)
        for file, image in batch:
            failed = isinstance(image, str)
            cells = (None, None, None, None, (), image) if failed else (*next(outcomes), None)
            rows.append(dict(zip(_COLUMNS, (str(file), *cells), strict=True)))
    return rows


def _print_json(rows: list[Row]) -> None:
    print(json.dumps(rows, indent=1))


def _print_csv(rows: list[Row]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(_COLUMNS)
    for row in rows:
        # A file's name need not be valid Unicode.
        texts = {
            name: os.fsencode(row[name] or "").decode(errors="backslashreplace")
            for name in ("file", "error")
        }
        writer.writerow(
            map(as_text, (row | texts | {"filters": " ".join(row["filters"])}).values())
        )


def _print_table(rows: list[Row]) -> None:
    lines = [("FILE", "CLASS", "VERDICT"), *map(_table_line, rows)]
    file_width, class_width, _ = (max(map(len, column)) for column in zip(*lines, strict=True))
    for file, name, verdict in lines:
        print(file.ljust(file_width), name.ljust(class_width), verdict, sep="  ")


def _table_line(row: Row) -> tuple[str, str, str]:
    if row["error"]:
        return _printable(row["file"]), "", "ERROR"
    return (
        _printable(row["file"]),
        "(trap)" if row["class"] is None else _printable(row["class"]),
        f"FLAGGED by {', '.join(row['filters'])}" if row["flagged"] else "clean",
    )


def _printable(text: str) -> str:
    # A name with control characters could rewrite the lines around it.
    return text if text.isprintable() else repr(text)
