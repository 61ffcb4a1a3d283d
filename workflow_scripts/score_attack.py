from pathlib import Path

import pandas as pd

from trapvine.config.cells import Cell
from trapvine.core import artifacts
from trapvine.detectors.detector import load_detector
from trapvine.evaluation.scores import score_attack
from trapvine.models.classifier import Classifier
from trapvine.workflow.job import Job, run


def main(
    job: Job, model: Path, detectors: list[Path], shards: list[Path], cell: Cell, out: Path
) -> None:
    classifier = Classifier.load(model, job.device)
    loaded = [load_detector(path, classifier) for path in detectors]
    # Shards past the end of the test split are empty.
    filled = filter(None, map(artifacts.read_arrays, shards))
    scores = pd.concat(score_attack(loaded, shard) for shard in filled)
    artifacts.write_table(
        out, scores.assign(**cell.model_dump(exclude={"against"})).astype({"eps": float})
    )


if __name__ == "__main__":
    run(main)
