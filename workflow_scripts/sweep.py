from pathlib import Path
from typing import Any

from trapvine.config.entries import AttackEntry
from trapvine.config.tmm import Checks
from trapvine.core import artifacts
from trapvine.data.dataset import Dataset
from trapvine.detectors.detector import load_detector
from trapvine.evaluation.sweep import sweep
from trapvine.models.classifier import Classifier
from trapvine.workflow.job import Job, run


def main(
    job: Job,
    data: Path,
    model: Path,
    detector: Path,
    subject: dict[str, Any],
    suite: dict[str, AttackEntry],
    blind: AttackEntry,
    eps: float,
    settings: Checks,
    out: Path,
) -> None:
    loaded = load_detector(detector, Classifier.load(model, job.device))
    found = sweep(loaded, Dataset.open(data), subject, suite, blind, eps, settings)
    artifacts.write_table(out, found)


if __name__ == "__main__":
    run(main)
