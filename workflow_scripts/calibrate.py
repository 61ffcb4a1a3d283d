from pathlib import Path

from trapvine.config.entries import DetectorEntry
from trapvine.data.dataset import Dataset
from trapvine.detectors.calibration import calibrate
from trapvine.detectors.detector import make_detector
from trapvine.models.classifier import Classifier
from trapvine.workflow.job import Job, run


def main(
    job: Job,
    data: Path,
    model: Path,
    name: str,
    entry: DetectorEntry,
    eps: float,
    fpr: float,
    seed: int,
    out: Path,
) -> None:
    detector = make_detector(name, entry, Classifier.load(model, job.device))
    detector.eps = eps
    calibrate(detector, Dataset.open(data), fpr, seed)
    detector.save(out)


if __name__ == "__main__":
    run(main)
