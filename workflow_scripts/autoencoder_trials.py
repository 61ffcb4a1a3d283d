from pathlib import Path

import pandas as pd

from trapvine import artifacts
from trapvine.data.dataset import Dataset
from trapvine.runtime.job import run
from trapvine.runtime.progress import progress
from trapvine.trials.autoencoder import run_trial
from trapvine.trials.autoencoder_suites import SUITES


def main(mnist: Path, cifar10: Path, suite: str, out: Path) -> None:
    data = {"mnist": Dataset.open(mnist), "cifar10": Dataset.open(cifar10)}
    trials = SUITES[suite]()
    rows = [run_trial(trials[at], data[trials[at].dataset]) for at in progress(suite, len(trials))]
    artifacts.write_table(out, pd.DataFrame(rows).assign(suite=suite))


if __name__ == "__main__":
    run(main)
