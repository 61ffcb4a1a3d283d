from pathlib import Path

from trapvine.core import artifacts
from trapvine.vcae.table import latent_table
from trapvine.workflow.job import run


def main(grids: list[Path], samples: list[Path], out: Path) -> None:
    rows = [
        artifacts.read_header(grid)["measures"]
        | {"trigger_brightness": artifacts.read_arrays(decoded)["trigger_brightness"].item()}
        for grid, decoded in zip(grids, samples, strict=True)
    ]
    artifacts.write_table(out, latent_table(rows))


if __name__ == "__main__":
    run(main)
