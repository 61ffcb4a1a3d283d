from pathlib import Path

from trapvine.core import artifacts
from trapvine.data.dataset import Dataset
from trapvine.vcae.autoencoder import Autoencoder
from trapvine.vcae.latents import encode_conditions
from trapvine.workflow.job import run


def main(
    clean: Path,
    poisoned: Path,
    autoencoders: list[Path],
    per_class: int,
    seed: int,
    outs: list[Path],
) -> None:
    models = {path.stem: Autoencoder.load(path) for path in autoencoders}
    encoded = encode_conditions(
        Dataset.open(clean), Dataset.open(poisoned), models, per_class, seed
    )
    for out, arrays in zip(outs, encoded.values(), strict=True):
        artifacts.write_arrays(out, arrays)


if __name__ == "__main__":
    run(main)
