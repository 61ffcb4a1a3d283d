"""Check that a GPU agrees with the CPU, and time a WideResNet there beside the peers.

    python benchmarks/gpu.py

It reads what gpu_data.py has packed, and needs no Snakemake.
Exits with 1 if the devices disagree or a result is worse than the peer's.
"""

import argparse
import copy
import sys
import tempfile
from pathlib import Path

import attacks
import torch
import training
from gpu_data import PACKED, open_packed
from timing import HEADER, shown, time_limit

from trapvine.compute.device import choose_device
from trapvine.config.classifier import ClassifierRecipe
from trapvine.config.registry import DETECTORS
from trapvine.config.study import USUAL_EPS, VISIBLE_OPACITY
from trapvine.data.dataset import Dataset
from trapvine.detectors.calibration import calibrate
from trapvine.detectors.detector import load_detector, make_detector
from trapvine.models.classifier import Classifier

_TARGET, _TOLERANCE = 3, 1e-3


def agrees(model: Classifier, data: Dataset) -> bool:
    """TMM-O's scores and their gradients, on the model's device and on the CPU."""
    there = make_detector("tmm-o", DETECTORS["tmm-o"], model)
    calibrate(there, data, 0.05, 0)
    with tempfile.TemporaryDirectory() as scratch:
        there.save(path := Path(scratch, "detector.safetensors"))
        here = load_detector(path, copy.deepcopy(model).cpu())
    images = torch.from_numpy(data.floats(data.split("test")[:64])).requires_grad_()
    margins = [
        torch.stack([*each.margins(images.to(each.model.device))[1].values()]).cpu()
        for each in (there, here)
    ]
    slopes = [torch.autograd.grad(each.sum(), images)[0].flatten(1) for each in margins]
    gap, cosine = (margins[0] - margins[1]).abs().max(), torch.cosine_similarity(*slopes).min()
    print(f"Margins differ by at most {gap:.1e}; the gradients' least cosine is {cosine:.4f}.\n")
    return bool(gap < _TOLERANCE and cosine > 0.99)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", default=PACKED[0], help="a prepared data set")
    parser.add_argument("--device", default="cuda", choices=["cuda", "cpu"])
    parser.add_argument("--architecture", default="wrn-16-8")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--images", type=int, default=128)
    parser.add_argument("--minutes", type=float, default=9, help="stop after so long")
    arguments = parser.parse_args()
    with time_limit(arguments.minutes):
        return compare(arguments)


def compare(arguments: argparse.Namespace) -> int:
    device, data = choose_device(arguments.device), open_packed(arguments.data)
    name = arguments.data.name
    recipe = ClassifierRecipe(
        architecture=arguments.architecture,
        epochs=arguments.epochs,
        batch_size=256,
        trap={"opacity": VISIBLE_OPACITY},
    )
    brief = recipe.model_copy(update={"epochs": 1})
    same = agrees(training.trained(data, brief, device), data)
    training.tmm(name, data, brief, device, seeds=range(1))  # warms both sides up
    print(HEADER)
    rows = [shown(training.tmm(name, data, recipe, device, _TARGET))]
    model = training.trained(data, recipe.model_copy(update={"trap": None}), device)
    # Stock Pixle and DeepFool take one image at a time, which would use up the minutes.
    chosen = "pgd", "fgsm", "cw", "autoattack"
    rows += map(
        shown, attacks.compare(name, data, model, USUAL_EPS, arguments.images, chosen, _TARGET)
    )
    return int(not (same and all(row.as_good for row in rows)))


if __name__ == "__main__":
    sys.exit(main())
