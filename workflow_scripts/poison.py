from pathlib import Path

from trapvine.backdoors.plant import write_poisoned
from trapvine.config.poison import Poison
from trapvine.data.dataset import Dataset
from trapvine.workflow.job import run


def main(data: Path, poison: Poison, seed: int, out: Path) -> None:
    write_poisoned(Dataset.open(data), poison, seed, out)


if __name__ == "__main__":
    run(main)
