"""Train TMM and `hardened` as WideResNets, and give their accuracy, paper rate and worst case.

    python benchmarks/gpu_models.py

It reads what gpu_data.py has packed, and needs no Snakemake.
The other settings are those of presets/robustness.yaml.
"""

import argparse
from functools import partial
from pathlib import Path

import pandas as pd
import training
from gpu_data import PACKED, open_packed
from timing import time_limit, timed

from trapvine.attacks.runner import Runner
from trapvine.compute.device import choose_device
from trapvine.config.cells import Cell
from trapvine.config.registry import ATTACKS, DETECTORS
from trapvine.config.study import USUAL_EPS
from trapvine.data.dataset import Dataset
from trapvine.detectors.calibration import calibrate
from trapvine.detectors.detector import Detector, make_detector
from trapvine.evaluation.detection import WORST_CASE, detection_rows
from trapvine.evaluation.scores import score_attack, score_clean

_ATTACKS = ["pgd", *(name for name, entry in ATTACKS.items() if entry.adaptive)]


def measured(detector: Detector, data: Dataset, images: int) -> list[float]:
    """Accuracy, false positives, PGD detected, and the worst case."""
    calibrate(detector, data, 0.05, 0)
    subject = {"dataset": "", "model": "", "seed": 0}
    clean, scores = score_clean([detector], data), []
    for attack in _ATTACKS:
        cell = Cell(**subject, attack=attack, mode="untargeted", eps=USUAL_EPS)
        attacked = Runner(cell, ATTACKS[attack], detector.model, detector).run(data, 0, images)
        scores.append(score_attack([detector], attacked).assign(**cell.model_dump()))
    rates = {row["attack"]: row for row in detection_rows(clean, pd.concat(scores), [USUAL_EPS])[0]}
    accuracy, pgd = (clean["prediction"] == clean["label"]).mean(), rates["pgd"]
    return [accuracy, pgd["fpr"], pgd["detection_rate"], rates[WORST_CASE]["undetected_rate"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="*", default=PACKED, help="prepared data sets")
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    parser.add_argument("--architecture", default="wrn-16-4")
    parser.add_argument("--epochs", type=int, default=30)
    parser.add_argument("--images", type=int, default=256)
    parser.add_argument("--minutes", type=float, default=9, help="stop after so long")
    arguments = parser.parse_args()
    with time_limit(arguments.minutes):
        print_table(arguments)


def print_table(arguments: argparse.Namespace) -> None:
    device = choose_device(arguments.device)
    changes = {
        "architecture": arguments.architecture,
        "epochs": arguments.epochs,
        "batch_size": 256,
    }
    print("| Data | Guard | Training | Accuracy | False positives | PGD detected | Worst case |")
    print("| --- " * 7 + "|")
    for folder in arguments.data:
        data = open_packed(folder)
        for model, guard in ("tmm", "tmm-o"), ("hardened", "hardened"):
            recipe = training.preset_recipe("robustness", model, folder.name, changes)
            seconds, network = timed(partial(training.trained, data, recipe, device), 0)
            rates = measured(
                make_detector(guard, DETECTORS[guard], network), data, arguments.images
            )
            cells = folder.name, guard, f"{seconds:.0f} s", *(f"{rate:.1%}" for rate in rates)
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
