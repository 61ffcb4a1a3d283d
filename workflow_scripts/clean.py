from pathlib import Path

from trapvine.audit.kept import write_kept
from trapvine.core import artifacts
from trapvine.data.dataset import Dataset
from trapvine.workflow.job import run


def main(data: Path, rankings: list[Path], out: Path) -> None:
    write_kept(Dataset.open(data), list(map(artifacts.read_table, rankings)), out)


if __name__ == "__main__":
    run(main)
