from pathlib import Path

from trapvine.core import artifacts
from trapvine.vcae.table import shift_table
from trapvine.workflow.job import run


def main(shifts: list[Path], latent: Path, out: Path) -> None:
    rows = [artifacts.read_header(shift)["measures"] for shift in shifts]
    artifacts.write_table(out, shift_table(rows, artifacts.read_table(latent)))


if __name__ == "__main__":
    run(main)
