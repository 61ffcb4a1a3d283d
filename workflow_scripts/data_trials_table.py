from pathlib import Path

import pandas as pd

from trapvine.core import artifacts
from trapvine.experiments.data_summary import summarise
from trapvine.workflow.job import run


def main(suites: list[Path], rivals: list[Path], out: Path) -> None:
    cases, art = (pd.concat(map(artifacts.read_table, paths)) for paths in (suites, rivals))
    artifacts.write_table(out, summarise(cases.merge(art, "left", ["suite", "dataset", "seed"])))


if __name__ == "__main__":
    run(main)
