from pathlib import Path

from trapvine.core.artifacts import read_table
from trapvine.data.dataset import Dataset
from trapvine.evaluation.export import Scores, export_guard
from trapvine.workflow.job import run


def main(
    model: Path,
    detector: Path,
    data: Path,
    finding: list[Path],
    clean: Path,
    attacked: list[Path],
    sweep: Path | None,
    budgets: list[float],
    adaptive: list[str],
    seeds: list[int],
    window: int,
    out: Path,
) -> None:
    cells, sweeps = list(map(read_table, attacked)), [read_table(sweep)] if sweep else []
    scores = Scores(read_table(clean), cells, sweeps, budgets, adaptive, seeds)
    export_guard(out, model, detector, Dataset.open(data), scores, finding, window)


if __name__ == "__main__":
    run(main)
