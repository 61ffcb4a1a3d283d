from pathlib import Path

from trapvine.evaluation.export import export_guard
from trapvine.workflow.job import run


def main(
    model: Path,
    detector: Path,
    clean: Path,
    attacked: list[Path],
    sweep: Path | None,
    budgets: list[float],
    fpr: float,
    window: int,
    out: Path,
) -> None:
    export_guard(model, detector, clean, attacked, sweep, budgets, fpr, window, out)


if __name__ == "__main__":
    run(main)
