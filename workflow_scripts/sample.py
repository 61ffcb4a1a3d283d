from pathlib import Path

from trapvine.backdoors.backdoor import Backdoor
from trapvine.config.poison import Poison
from trapvine.core import artifacts
from trapvine.data.dataset import Dataset
from trapvine.vcae.autoencoder import Autoencoder
from trapvine.vcae.conditions import CONDITIONS
from trapvine.vcae.latents import decode_samples, poisoned_examples
from trapvine.vcae.vine import LatentDensity, load_copula
from trapvine.workflow.job import run


def main(
    autoencoders: list[Path],
    latents: list[Path],
    vines: list[Path],
    poisoned: Path,
    poison: Poison,
    seed: int,
    outs: list[Path],
) -> None:
    models = {path.stem: Autoencoder.load(path) for path in autoencoders}
    data = Dataset.open(poisoned)
    backdoor = Backdoor.draw(poison, data.shape, seed)
    for condition, encoded, vine, out in zip(
        CONDITIONS.values(), latents, vines, outs, strict=True
    ):
        arrays = artifacts.read_arrays(encoded)
        density = LatentDensity(load_copula(vine), arrays["latents"])
        decoded = decode_samples(
            models[condition.autoencoder], density, arrays["labels"], backdoor, seed
        )
        if condition.sees_poison:
            decoded["training_images"] = poisoned_examples(data, seed)
        artifacts.write_arrays(out, decoded)


if __name__ == "__main__":
    run(main)
