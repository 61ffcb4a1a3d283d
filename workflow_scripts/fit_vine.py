from pathlib import Path

from trapvine.core import artifacts
from trapvine.vcae.vine import LatentDensity
from trapvine.workflow.job import run


def main(latents: Path, families: str, seed: int, out: Path, aligned_out: Path) -> None:
    arrays = artifacts.read_arrays(latents)
    LatentDensity.fit(arrays["latents"], seed, families).save_copula(out)
    LatentDensity.fit(arrays["aligned"], seed, families).save_copula(aligned_out)


if __name__ == "__main__":
    run(main)
