from pathlib import Path

from trapvine.audit.kept import require_every_class
from trapvine.core import artifacts
from trapvine.data.dataset import Dataset
from trapvine.workflow.job import run


def main(before: Path, after: Path, cases: list[str], out: Path) -> None:
    require_every_class(Dataset.open(before), Dataset.open(after), cases)
    artifacts.write_json(out)


if __name__ == "__main__":
    run(main)
