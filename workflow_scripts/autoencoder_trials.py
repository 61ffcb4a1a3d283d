from pathlib import Path

import pandas as pd

from trapvine.core import artifacts
from trapvine.core.progress import progress
from trapvine.data.dataset import Dataset
from trapvine.experiments.autoencoder import run_trial
from trapvine.experiments.autoencoder_suites import SUITES
from trapvine.workflow.job import run


def main(mnist: Path, cifar10: Path, suite: str, out: Path) -> None:
    data = {"mnist": Dataset.open(mnist), "cifar10": Dataset.open(cifar10)}
    trials = SUITES[suite]()
    rows = [run_trial(trials[at], data[trials[at].dataset]) for at in progress(suite, len(trials))]
    artifacts.write_table(out, pd.DataFrame(rows).assign(suite=suite))


if __name__ == "__main__":
    run(main)
