from pathlib import Path

from trapvine.core import artifacts
from trapvine.core.plugins import resolve
from trapvine.experiments.harness import collect
from trapvine.workflow.job import run


def main(stages: list[Path], summary: str, each_out: Path, out: Path) -> None:
    trials = collect(stages)
    artifacts.write_table(each_out, trials)
    artifacts.write_table(out, resolve(summary)(trials))


if __name__ == "__main__":
    run(main)
