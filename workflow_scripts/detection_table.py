from pathlib import Path

from trapvine import artifacts
from trapvine.evaluation.tables import build_tables
from trapvine.runtime.job import run


def main(
    clean: list[Path],
    attacked: list[Path],
    budgets: dict[str, list[float]],
    out: Path,
    roc_out: Path,
    classifiers_out: Path,
) -> None:
    tables = build_tables(clean, attacked, budgets)
    artifacts.write_table(out, tables.detection)
    artifacts.write_table(roc_out, tables.roc)
    artifacts.write_table(classifiers_out, tables.classifiers)


if __name__ == "__main__":
    run(main)
