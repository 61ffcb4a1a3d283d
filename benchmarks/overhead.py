"""The default study beside its own jobs, run one after another in a single process."""

import os
import re
import runpy
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd
from timing import Comparison, children_cpu_seconds

HOME = Path(__file__).resolve().parents[1]
_ALLOWED_SECONDS = 180


def compare() -> Comparison:
    snakemake = ["-m", "snakemake", "--snakefile", str(HOME / "Snakefile"), "--cores", "2", "-p"]
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        seconds, printed = _python(snakemake, first)
        jobs = re.findall(r"(?m)^(?:Shell command: )?\S+ -P \S+ (.*)$", printed)
        peer_seconds, _ = _python([__file__], second, "\n".join(jobs))
        same = all(
            pd.read_parquet(path).equals(pd.read_parquet(second / path.relative_to(first)))
            for path in Path(first).glob("results/tables/*")
        )
    extra = f"{seconds - peer_seconds:.0f} core-seconds more, of {_ALLOWED_SECONDS} allowed"
    return Comparison(
        "The default study, in CPU time",
        f"{len(jobs)} jobs",
        seconds,
        "one process",
        peer_seconds,
        peer_seconds / (peer_seconds + _ALLOWED_SECONDS),
        f"{extra}; {'the same' if same else 'other'} tables",
        same,
    )


def _python(arguments: list[str], folder: str, given: str = "") -> tuple[float, str]:
    before = children_cpu_seconds()
    done = subprocess.run(
        [sys.executable, *arguments],
        cwd=folder,
        env=os.environ | {"OMP_NUM_THREADS": "1"},
        input=given,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        sys.exit(done.stderr)
    return children_cpu_seconds() - before, done.stderr


def _replay() -> None:
    for words in map(shlex.split, sys.stdin):
        for path in words:
            if path.startswith("results/"):
                Path(path).parent.mkdir(parents=True, exist_ok=True)
        sys.argv = words
        runpy.run_path(words[0], run_name="__main__")


if __name__ == "__main__":
    _replay()
