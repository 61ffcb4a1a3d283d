from pathlib import Path

import pandas as pd

from trapvine.config.cells import Cell
from trapvine.core import artifacts
from trapvine.detectors.detector import load_detector
from trapvine.evaluation.scores import score_attack
from trapvine.models.classifier import Classifier
from trapvine.workflow.job import Job, run

_AT_ONCE = 256


def main(
    job: Job, model: Path, detectors: list[Path], shards: list[Path], cell: Cell, out: Path
) -> None:
    classifier = Classifier.load(model, job.device)
    loaded = [load_detector(path, classifier) for path in detectors]
    scores = pd.concat(
        score_attack(loaded, artifacts.read_arrays(shard, slice(start, start + _AT_ONCE)))
        for shard in shards
        for start in range(0, artifacts.count_rows(shard), _AT_ONCE)
    )
    artifacts.write_table(
        out, scores.assign(**cell.model_dump(exclude={"against"})).astype({"eps": float})
    )


if __name__ == "__main__":
    run(main)
