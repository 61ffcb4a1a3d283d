"""Write a job's log, and read back its error, its warnings and its time left."""

import logging
import os
import re
import sys
import time
from pathlib import Path

# If set, a job prints nothing: `trapvine run` reads its log instead.
QUIET_VARIABLE = "TRAPVINE_QUIET_JOBS"
ERROR_MARK, _WARNING_MARK = "Error: ", "Warning: "
_TIME = "%Y-%m-%d %H:%M:%S"
_LINE_START = r"^\d{4}-\d\d-\d\d \d\d:\d\d:\d\d "


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        mark = _WARNING_MARK if record.levelno == logging.WARNING else ""
        return f"{self.formatTime(record, _TIME)} {mark}{super().format(record)}"


def start(log: logging.Logger, path: Path) -> None:
    in_file, on_terminal = logging.FileHandler(path, encoding="utf-8"), logging.StreamHandler()
    in_file.setFormatter(_Formatter())
    on_terminal.setLevel(logging.WARNING)
    log.handlers, log.propagate = [in_file], False
    log.setLevel(logging.INFO)
    logging.raiseExceptions = False  # on a full disk, its tracebacks would bury the cause
    if not os.environ.get(QUIET_VARIABLE):
        log.addHandler(on_terminal)
        return
    with path.open("ab") as file:
        for stream in sys.stdout, sys.stderr:
            os.dup2(file.fileno(), stream.fileno())


def error(path: Path) -> str | None:
    found = re.search(rf"{_LINE_START}{ERROR_MARK}(.*)", _text(path), re.MULTILINE | re.DOTALL)
    return found[1].strip() if found else None


def warnings(path: Path) -> list[str]:
    return re.findall(rf"{_LINE_START}{_WARNING_MARK}(.*)", _text(path), re.MULTILINE)


def seconds_left(path: Path) -> float | None:
    """By the log's last line, if that reports progress and its time has not run out."""
    try:
        last_line = path.read_text("utf-8", "replace").rstrip().rpartition("\n")[2]
        age = time.time() - path.stat().st_mtime
    except OSError:
        return None
    if not (found := re.search(r", ([\d:]+) left$", last_line)):
        return None
    parts = reversed(found[1].split(":"))
    left = sum(int(part) * 60**place for place, part in enumerate(parts)) - age
    return left if left > 0 else None


def _text(path: Path) -> str:
    return path.read_text("utf-8", "replace") if path.is_file() else ""
