from pathlib import Path
from typing import Any

from trapvine.config.tmm import Harmless
from trapvine.core import artifacts
from trapvine.data.dataset import Dataset
from trapvine.detectors.detector import load_detector
from trapvine.evaluation.harmless import score_harmless
from trapvine.models.classifier import Classifier
from trapvine.workflow.job import Job, run


def main(
    job: Job,
    data: Path,
    model: Path,
    detectors: list[Path],
    subject: dict[str, Any],
    settings: Harmless,
    out: Path,
) -> None:
    classifier = Classifier.load(model, job.device)
    loaded = [load_detector(path, classifier) for path in detectors]
    scores = score_harmless(loaded, Dataset.open(data), settings, subject["seed"])
    artifacts.write_table(out, scores.assign(**subject))


if __name__ == "__main__":
    run(main)
