from pathlib import Path

from trapvine.config.classifier import ClassifierRecipe
from trapvine.core import artifacts
from trapvine.data.dataset import Dataset
from trapvine.models.classifier import Classifier
from trapvine.training.distillation import teacher_outputs
from trapvine.workflow.job import Job, run


def main(job: Job, data: Path, model: Path, recipe: ClassifierRecipe, out: Path) -> None:
    dataset, teacher = Dataset.open(data), Classifier.load(model, job.device)
    with job.resumable() as checkpoint:
        rows = dataset.split("train")
        artifacts.write_arrays(
            out, teacher_outputs(teacher, recipe, dataset.images, rows, checkpoint)
        )


if __name__ == "__main__":
    run(main)
