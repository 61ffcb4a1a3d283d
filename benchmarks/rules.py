"""CPU time by rule, for a short form of the CPU preset and for ten times its images.

python benchmarks/rules.py results/cpu/data/cifar10
"""

import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import yaml

HOME = Path(__file__).resolve().parents[1]
_FACTOR = 10


def study(data: Path, scale: int) -> dict:
    short = {"per_dataset": {data.name: {"epochs": 2}}}
    return {
        "datasets": {
            data.name: {"path": str(data.resolve()), "limit": 5000 * scale},
            "trusted": {"path": str(data.resolve()), "limit": 1500},
        },
        "vcae": {
            "datasets": [data.name],
            "autoencoder": {"epochs": 2},
            "latents_per_class": 50 * scale,
        },
        "audit": {"run": ["case"], "cases": {"case": {"suspect": data.name, "trusted": "trusted"}}},
        "tmm": {
            "datasets": [data.name],
            "models": {"clean": short, "tmm": short},
            "attacks": ["fgsm", "margin"],
            "detectors": ["tmm-o", "lid"],
            "images": 64 * scale,
            "harmless": {"images": 100 * scale},
            "checks": {"images": 4 * scale},
        },
    }


def seconds_by_rule(folder: Path) -> Counter[str]:
    totals: Counter[str] = Counter()
    for log in folder.glob("logs/**/*.log"):
        for rule, seconds in re.findall(r"Done with (\w+): ([\d.]+) s", log.read_text())[-1:]:
            totals[rule] += float(seconds)
    return totals


def timed_study(data: Path, scale: int) -> Counter[str]:
    command = [sys.executable, "-m", "snakemake", "--snakefile", HOME / "Snakefile", "--cores", "2"]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "study.yaml").write_text(yaml.safe_dump(study(data, scale)))
        files = "--configfile", HOME / "presets/cpu.yaml", "study.yaml"
        done = subprocess.run([*command, *files], cwd=folder, capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stderr)
        return seconds_by_rule(Path(folder, "results/cpu"))


def main(folder: Path) -> None:
    small, large = (timed_study(folder, scale) for scale in (1, _FACTOR))
    print(f"| Rule | Seconds | At {_FACTOR} times the images |\n| --- | --- | --- |")
    for rule, seconds in large.most_common():
        print(f"| `{rule}` | {small[rule]:.1f} | {seconds:.1f} |")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
