from pathlib import Path

import pandas as pd

from trapvine.core import artifacts
from trapvine.experiments.autoencoder_table import summarise
from trapvine.workflow.job import run


def main(suites: list[Path], out: Path) -> None:
    artifacts.write_table(out, summarise(pd.concat(map(artifacts.read_table, suites))))


if __name__ == "__main__":
    run(main)
