from pathlib import Path

from trapvine.audit.cases import write_cleaned
from trapvine.audit.kept import removed_by_any
from trapvine.data.dataset import Dataset
from trapvine.workflow.job import run


def main(data: Path, cleaned: list[Path], out: Path) -> None:
    dataset = Dataset.open(data)
    write_cleaned(dataset, removed_by_any(dataset, list(map(Dataset.open, cleaned))), out)


if __name__ == "__main__":
    run(main)
