"""Run one stage of a trial and store its row; join the stored rows into a table."""

import resource
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_type_hints

import pandas as pd
from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from trapvine.core import artifacts
from trapvine.data.dataset import Dataset

Row = dict[str, Any]
_ROW = "row.json"
_NAME = ("suite", "dataset", "variant", "number")


@dataclass(frozen=True)
class StageContext:
    data: Dataset
    # For what later stages need.
    folder: Path
    # The folders of the stages that it comes after.
    earlier: dict[str, Path]
    device: str = "cpu"


def run_stage(
    stage: Callable[[Any, StageContext], Row],
    trial: dict[str, Any],
    data: Dataset,
    earlier: list[Path],
    out: Path,
    device: str = "cpu",
) -> None:
    """`out` is named after the stage, and so are the columns of its cost."""
    typed = TypeAdapter(get_type_hints(stage)["trial"]).validate_python(trial)
    with artifacts.atomic(out) as folder:
        folder.mkdir()
        context = StageContext(data, folder, {path.name: path for path in earlier}, device)
        row, cost = timed(lambda: stage(typed, context))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        cost["peak_mb"] = peak >> (20 if sys.platform == "darwin" else 10)
        row = {f"{out.name}_{name}": value for name, value in cost.items()} | row
        plain = to_jsonable_python(row, fallback=lambda value: value.item())
        artifacts.write_json(folder / _ROW, row=plain)


def timed(work: Callable[[], Any]) -> tuple[Any, dict[str, float]]:
    cpu, wall = time.process_time(), time.perf_counter()
    result = work()
    return result, {"cpu_seconds": time.process_time() - cpu, "seconds": time.perf_counter() - wall}


def read_row(folder: Path) -> Row:
    return artifacts.read_header(folder / _ROW)["row"]


def collect(folders: list[Path]) -> pd.DataFrame:
    """A row for each trial, with the columns of all its stages."""
    rows: dict[Path, Row] = {}
    for folder in folders:
        name = dict(zip(_NAME, folder.parent.parts[-len(_NAME) :], strict=True))
        rows.setdefault(folder.parent, name).update(read_row(folder))
    return pd.DataFrame(rows.values()).astype({"number": int})
