"""Time the dry run of the paper preset, and of ten times its matrix.

    python benchmarks/dry_run.py

Each figure is the least of three runs in an empty folder. Exits with 1 if a target is missed.
"""

import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import yaml
from timing import children_cpu_seconds

HOME = Path(__file__).resolve().parents[1]
PRESET = HOME / "presets/paper.yaml"
REPEATS, FACTOR, TARGET_SECONDS = 3, 10, 5


class Timing(NamedTuple):
    cpu_seconds: float
    wall_seconds: float
    jobs: int


def dry_run(factor: int) -> Timing:
    """Plan the preset with `factor` times its seeds."""
    study = yaml.safe_load(PRESET.read_bytes())
    for part in study["vcae"], study["tmm"]:
        part["seeds"] = list(range(factor * len(part.get("seeds") or [0])))
    command = [sys.executable, "-m", "snakemake", "--snakefile", str(HOME / "Snakefile")]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "study.yaml").write_text(yaml.safe_dump(study))
        cpu, wall = children_cpu_seconds(), time.perf_counter()
        done = subprocess.run(
            [*command, "--dry-run", "--configfile", "study.yaml"],
            cwd=folder,
            capture_output=True,
            text=True,
        )
        cpu, wall = children_cpu_seconds() - cpu, time.perf_counter() - wall
    if done.returncode:
        sys.exit(done.stderr)
    return Timing(cpu, wall, int(re.findall(r"(?m)^total +(\d+)", done.stdout)[0]))


def main() -> int:
    paper, larger = (min(dry_run(factor) for _ in range(REPEATS)) for factor in (1, FACTOR))
    print("| Matrix | Jobs | CPU (s) | Wall (s) |\n| --- | --- | --- | --- |")
    for name, (cpu, wall, jobs) in ("paper", paper), (f"{FACTOR} times", larger):
        print(f"| {name} | {jobs:,} | {cpu:.1f} | {wall:.1f} |")
    growth = larger.cpu_seconds / paper.cpu_seconds
    print(f"{larger.jobs / paper.jobs:.1f} times the jobs take {growth:.1f} times the CPU.")
    return int(paper.cpu_seconds >= TARGET_SECONDS or growth > larger.jobs / paper.jobs)


if __name__ == "__main__":
    sys.exit(main())
