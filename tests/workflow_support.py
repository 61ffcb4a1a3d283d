"""Run the real workflow on a tiny study."""

import copy
import subprocess
import sys
from pathlib import Path

import yaml

from trapvine.config.study import merged

HOME = Path(__file__).parents[1]

_NETWORK = {"width": 8, "epochs": 14, "batch_size": 32}
TINY = {
    "datasets": {"digits": {"limit": 1500, "size": 14}},
    "vcae": {"autoencoder": {"latent": 3, "epochs": 20}, "grid_points": 12, "compare": ["paper"]},
    "audit": {"run": ["digits-poisoned"]},
    "tmm": {
        "models": {
            "clean": _NETWORK,
            "tmm": _NETWORK | {"trap": {"spot": [0, 0], "opacity": [0.05, 0.99]}},
        },
        "attacks": ["pgd"],
        "modes": ["untargeted"],
        "detectors": ["tmm-o", "tmm-la"],
        "images": 64,
        "harmless": {"images": 50},
    },
}


def write_config(folder, *changes):
    config = copy.deepcopy(TINY)
    for change in changes:
        config = merged(config, change)
    (folder / "study.yaml").write_text(yaml.safe_dump(config))


def command(*arguments, home=HOME):
    start = [sys.executable, "-m", "snakemake", "--snakefile", home / "Snakefile"]
    return [*start, *arguments, "--configfile", "study.yaml", "--cores", "2"]


def snakemake(folder, *arguments, home=HOME, succeeds=True, **options):
    """Run in `folder`, and return what the terminal would show."""
    done = subprocess.run(
        command(*arguments, home=home),
        cwd=folder,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        **options,
    )
    assert (done.returncode == 0) == succeeds, done.stdout
    return done.stdout
