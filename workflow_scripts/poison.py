from pathlib import Path

from trapvine.backdoors.plant import write_poisoned
from trapvine.config.poison import Poison
from trapvine.core.plugins import resolve
from trapvine.data.dataset import Dataset
from trapvine.workflow.job import run


def main(data: Path, poison: Poison, seed: int, out: Path) -> None:
    surrogate = resolve(poison.surrogate) if poison.surrogate else None
    write_poisoned(Dataset.open(data), poison, seed, out, surrogate)


if __name__ == "__main__":
    run(main)
