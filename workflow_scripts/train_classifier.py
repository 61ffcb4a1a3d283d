from pathlib import Path

from trapvine.config.classifier import ClassifierRecipe
from trapvine.core import artifacts
from trapvine.data.dataset import Dataset
from trapvine.training.classifier import train_classifier
from trapvine.workflow.job import Job, run


def main(
    job: Job,
    data: Path,
    recipe: ClassifierRecipe,
    seed: int,
    out: Path,
    teacher: Path | None = None,
) -> None:
    dataset = Dataset.open(data)
    images, labels, rows = dataset.images, dataset.labels, dataset.split("train")
    taught = artifacts.read_arrays(teacher) if teacher else None
    job.train_once(
        out,
        lambda checkpoint: train_classifier(
            images, labels, dataset.classes, recipe, seed, job.device, checkpoint, rows, taught
        ),
    )


if __name__ == "__main__":
    run(main)
