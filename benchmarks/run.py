"""Time trapvine beside its peers, on the same threads, and print a table.

    pip install -e '.[benchmark]'
    python benchmarks/run.py results/cpu/data/gtsrb [--only attacks guard] [--threads 1]

The small input is the digits, and the large one is the prepared data set that is named.
Exits with 1 if a result is worse than the peer's.
"""

import argparse
import functools
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import attacks
import files
import grid
import guard
import overhead
import torch
import training
from threadpoolctl import threadpool_limits
from timing import HEADER, Comparison, shown

from trapvine.compute.device import reuse_freed_memory
from trapvine.config.classifier import ClassifierRecipe
from trapvine.config.data import DataSource
from trapvine.config.vcae import AutoencoderRecipe
from trapvine.data.dataset import Dataset
from trapvine.data.prepare import prepare

PARTS = ("grid", "autoencoder", "tmm", "accuracy", "attacks", "guard", "files", "study")


@dataclass(frozen=True)
class Workload:
    name: str
    data: Dataset
    recipe: ClassifierRecipe
    autoencoder: AutoencoderRecipe
    eps: float
    attacked: int
    grid_points: int
    files: tuple[int, str]


def comparisons(workload: Workload, parts: list[str]) -> Iterator[Comparison]:
    name, data, recipe = workload.name, workload.data, workload.recipe
    trained = functools.partial(training.trained, data, device="cpu")
    if "grid" in parts:
        yield grid.compare(workload.grid_points)
    if "autoencoder" in parts:
        yield training.autoencoders(name, data, workload.autoencoder)
    if "tmm" in parts:
        yield training.tmm(name, data, recipe, torch.device("cpu"))
    if "accuracy" in parts:
        yield training.tmm_to_accuracy(name, data, recipe)
    if "attacks" in parts:
        model = trained(recipe.model_copy(update={"trap": None}))
        yield from attacks.compare(name, data, model, workload.eps, workload.attacked)
    if "guard" in parts:
        yield from guard.compare(name, data, trained(recipe))
    if "files" in parts:
        yield files.compare(name, data, *workload.files)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("large", type=Path, nargs="?", help="a folder under results/**/data/")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    threadpool_limits(1, "blas")  # the grid's two sides get their threads as an argument
    torch.set_num_threads(arguments.threads)
    reuse_freed_memory()  # as every job does; here the peers gain from it too
    with tempfile.TemporaryDirectory() as scratch:
        prepare("digits", DataSource(), None, 0, Path(scratch, "digits"))
        workloads = [
            Workload(
                "digits",
                Dataset.open(Path(scratch, "digits")),
                ClassifierRecipe(width=16, epochs=30, trap={}),
                AutoencoderRecipe(batch_size=128),
                eps=0.2,
                attacked=64,
                grid_points=20,
                files=(5000, ".png"),
            )
        ]
        if large := arguments.large:
            workloads.append(
                Workload(
                    large.name,
                    Dataset.open(large),
                    training.preset_recipe("cpu", "tmm", large.name, {"epochs": 8, "jitter": 0}),
                    AutoencoderRecipe(epochs=10),
                    eps=4 / 255,
                    attacked=128,
                    grid_points=50,
                    files=(100_000, ".jpg"),
                )
            )
        print(HEADER)
        rows = [
            shown(row) for workload in workloads for row in comparisons(workload, arguments.only)
        ]
    if "study" in arguments.only:
        rows.append(shown(overhead.compare()))
    return int(not all(row.as_good for row in rows))


if __name__ == "__main__":
    sys.exit(main())
