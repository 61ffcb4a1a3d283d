from pathlib import Path
from typing import Any

from trapvine.core.plugins import resolve
from trapvine.data.dataset import Dataset
from trapvine.experiments.harness import run_stage
from trapvine.workflow.job import Job, run


def main(
    data: Path, earlier: list[Path], stage: str, trial: dict[str, Any], out: Path, job: Job
) -> None:
    run_stage(resolve(stage), trial, Dataset.open(data), earlier, out, str(job.device))


if __name__ == "__main__":
    run(main)
