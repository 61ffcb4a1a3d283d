from pathlib import Path

import pandas as pd

from trapvine.core import artifacts
from trapvine.workflow.job import run


def main(findings: list[Path], out: Path) -> None:
    rows = [artifacts.read_header(path)["finding"] for path in findings]
    artifacts.write_table(out, pd.DataFrame(rows))


if __name__ == "__main__":
    run(main)
