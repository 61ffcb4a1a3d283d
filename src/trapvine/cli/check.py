"""`trapvine check`: classify and flag image files."""

import csv
import json
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from trapvine.core.errors import TrapvineError
from trapvine.core.spreadsheet import as_text
from trapvine.data.images import read_image
from trapvine.data.tree import Tree
from trapvine.deploy.guard import Guard

_FILES_AT_ONCE = 256

Row = dict[str, Any]


def check(guard: Path, images: Sequence[Path], format: str, allow: Sequence[str]) -> int:
    files = [file for path in images for file in _image_files(path)]
    rows = list(_judged(Guard.load(guard, allow=allow), files))
    {"table": _print_table, "csv": _print_csv, "json": _print_json}[format](rows)
    return int(any(row["flagged"] for row in rows))


def _image_files(path: Path) -> list[Path]:
    if not path.exists():
        raise TrapvineError(f"{path} does not exist.")
    if not path.is_dir():
        return [path]
    tree = Tree.scan(path)
    # Skipping a file would pass it as clean, so every file that is an image by content counts.
    names = sorted(tree.images + [name for name in tree.others if _is_image(tree.root / name)])
    tree.report_unused(sorted(set(tree.others) - set(names)), "are not images")
    if not names:
        raise TrapvineError(f"{path} holds no images.")
    return [tree.root / name for name in names]


def _is_image(file: Path) -> bool:
    try:
        read_image(file, (1, 1, 1))
    except TrapvineError:
        return False
    return True


def _judged(guard: Guard, files: Sequence[Path]) -> Iterator[Row]:
    for start in range(0, len(files), _FILES_AT_ONCE):
        batch = files[start : start + _FILES_AT_ONCE]
        verdict = guard.check(batch)
        for number, file in enumerate(batch):
            yield {
                "file": str(file),
                "label": int(verdict.labels[number]),
                "class": verdict.names[number],
                "flagged": bool(verdict.flagged[number]),
                "score": float(verdict.scores[number]),
                "filters": verdict.filters[number],
            }


def _print_json(rows: list[Row]) -> None:
    print(json.dumps(rows, indent=1))


def _print_csv(rows: list[Row]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(rows[0])
    for row in rows:
        writer.writerow(map(as_text, (row | {"filters": " ".join(row["filters"])}).values()))


def _print_table(rows: list[Row]) -> None:
    lines = [("FILE", "CLASS", "VERDICT")] + [
        (
            _printable(row["file"]),
            "(trap)" if row["class"] is None else _printable(row["class"]),
            f"FLAGGED by {', '.join(row['filters'])}" if row["flagged"] else "clean",
        )
        for row in rows
    ]
    file_width, class_width, _ = (max(map(len, column)) for column in zip(*lines, strict=True))
    for file, name, verdict in lines:
        print(file.ljust(file_width), name.ljust(class_width), verdict, sep="  ")


def _printable(text: str) -> str:
    # A name with control characters could rewrite the lines around it.
    return text if text.isprintable() else repr(text)
