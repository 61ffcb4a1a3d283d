from pathlib import Path

from trapvine.attacks.runner import Runner
from trapvine.config.cells import Cell
from trapvine.config.entries import AttackEntry
from trapvine.data.dataset import Dataset
from trapvine.detectors.detector import load_detector
from trapvine.detectors.monitored import QueryDistances
from trapvine.models.classifier import Classifier
from trapvine.workflow.job import Job, run


def main(
    job: Job,
    data: Path,
    model: Path,
    detector: Path | None,
    surrogate: Path | None,
    cell: Cell,
    entry: AttackEntry,
    start: int,
    stop: int,
    out: Path,
) -> None:
    classifier = Classifier.load(model, job.device)
    runner = Runner(
        cell,
        entry,
        classifier,
        load_detector(detector, classifier) if detector else None,
        Classifier.load(surrogate, job.device) if surrogate else None,
        recorders=[QueryDistances],
    )
    with job.resumable() as checkpoint:
        runner.write(Dataset.open(data), start, stop, checkpoint, out)


if __name__ == "__main__":
    run(main)
