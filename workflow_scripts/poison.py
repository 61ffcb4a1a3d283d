from pathlib import Path

from trapvine.config.poison import Poison
from trapvine.data.dataset import Dataset
from trapvine.poison import write_poisoned
from trapvine.runtime.job import run


def main(data: Path, poison: Poison, seed: int, out: Path) -> None:
    write_poisoned(Dataset.open(data), poison, seed, out)


if __name__ == "__main__":
    run(main)
