from pathlib import Path

from trapvine.core import artifacts
from trapvine.data.dataset import Dataset
from trapvine.vcae.autoencoder import Autoencoder
from trapvine.vcae.conditions import AUTOENCODERS
from trapvine.vcae.latents import encode_conditions
from trapvine.vcae.measures import measure_shift
from trapvine.vcae.vine import load_copula
from trapvine.workflow.job import run


def main(
    clean: Path,
    poisoned: Path,
    autoencoders: list[Path],
    baseline: Path,
    per_class: int,
    families: str,
    dataset: str,
    poison: str,
    seed: int,
    out: Path,
) -> None:
    models = dict(zip(AUTOENCODERS, map(Autoencoder.load, autoencoders), strict=True))
    data = Dataset.open(poisoned)
    encoded = encode_conditions(Dataset.open(clean), data, models, per_class, seed)
    share = float(data.rows["poisoned"].iloc[data.split("train")].mean())
    row = {"dataset": dataset, "poison": poison, "seed": seed, "poisoned_share": share}
    shift = measure_shift(encoded["backdoor"], load_copula(baseline), families, seed)
    artifacts.write_json(out, measures=row | shift)


if __name__ == "__main__":
    run(main)
