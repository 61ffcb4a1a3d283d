from pathlib import Path

import pandas as pd

from trapvine import artifacts
from trapvine.runtime.job import run
from trapvine.trials.autoencoder_table import summarise


def main(suites: list[Path], out: Path) -> None:
    artifacts.write_table(out, summarise(pd.concat(map(artifacts.read_table, suites))))


if __name__ == "__main__":
    run(main)
