from pathlib import Path

from trapvine.core import artifacts
from trapvine.experiments.tables import build_tables
from trapvine.workflow.job import run


def main(
    clean: list[Path],
    attacked: list[Path],
    harmless: list[Path],
    sweeps: list[Path],
    budgets: dict[str, list[float]],
    out: list[Path],
) -> None:
    tables = build_tables(clean, attacked, harmless, sweeps, budgets)
    for path in out:
        artifacts.write_table(path, tables[path.stem])


if __name__ == "__main__":
    run(main)
