from pathlib import Path

from trapvine.core import artifacts
from trapvine.data.dataset import Dataset
from trapvine.experiments.data_runs import run_suite
from trapvine.experiments.data_suites import Variant
from trapvine.workflow.job import run


def main(
    data: Path,
    dataset: str,
    suite: str,
    variants: list[Variant],
    seed: int,
    out: Path,
    exhibits_out: Path,
) -> None:
    cases, exhibits = run_suite(Dataset.open(data), variants, seed)
    artifacts.write_table(out, cases.assign(suite=suite, dataset=dataset))
    artifacts.write_arrays(exhibits_out, exhibits)


if __name__ == "__main__":
    run(main)
