from pathlib import Path
from typing import Any

from trapvine.core import artifacts
from trapvine.data.dataset import Dataset
from trapvine.detectors.detector import load_detector
from trapvine.evaluation.cost import describe_detector
from trapvine.evaluation.scores import count_outcomes, score_clean
from trapvine.models.classifier import Classifier
from trapvine.workflow.job import Job, run


def main(
    job: Job,
    data: Path,
    model: Path,
    detectors: list[Path],
    subject: dict[str, Any],
    kind: str,
    out: Path,
) -> None:
    dataset, classifier = Dataset.open(data), Classifier.load(model, job.device)
    loaded = [load_detector(path, classifier) for path in detectors]
    artifacts.write_table(
        out,
        score_clean(loaded, dataset).assign(**subject),
        subject=subject,
        kind=kind,
        correct=count_outcomes(classifier, dataset, subject["seed"]),
        detectors=list(map(describe_detector, loaded)),
    )


if __name__ == "__main__":
    run(main)
