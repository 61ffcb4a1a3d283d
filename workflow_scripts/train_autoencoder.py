from pathlib import Path

from trapvine.config.vcae import AutoencoderRecipe
from trapvine.core.seeds import derive_seed
from trapvine.data.dataset import Dataset
from trapvine.vcae.autoencoder import train_autoencoder
from trapvine.workflow.job import Job, run


def main(job: Job, data: Path, recipe: AutoencoderRecipe, seed: int, role: str, out: Path) -> None:
    dataset = Dataset.open(data)
    # Each role starts from weights of its own, as a stranger's model would.
    seed, rows = derive_seed(seed, role), dataset.split("train")
    job.train_once(
        out,
        lambda checkpoint: train_autoencoder(
            dataset.images, recipe, seed, job.device, checkpoint, rows
        ),
    )


if __name__ == "__main__":
    run(main)
