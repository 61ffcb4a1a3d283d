"""Measure what each kind of feature adds to the data audit, by leaving it out.

    python benchmarks/audit_ablation.py results/data/cifar10 [--images 5000]

The images must be small enough to be searched whole. Each cell is the removed share of the poison.
"""

import argparse
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor

from trapvine.audit.dataset import scan
from trapvine.audit.dataset.audit import audit_images
from trapvine.audit.dataset.features import feature_spaces
from trapvine.audit.dataset.images import ImageSet
from trapvine.audit.dataset.ridge import Ridge
from trapvine.config.poison import STANDARD_FAMILIES
from trapvine.core.seeds import derive_seed
from trapvine.data.dataset import Dataset
from trapvine.experiments.data_sets import TrialSets, draw_sets
from trapvine.experiments.data_suites import DataTrial

KINDS = "pixels", "frequencies", "network"


def removed_shares(sets: TrialSets) -> list[float]:
    """With every kind, and then without each."""
    learnt, shares = [], []
    for absent in (None, *KINDS):

        def without(*arguments: Any, absent: str | None = absent) -> tuple[list[Ridge], Tensor]:
            if not learnt:
                learnt.extend(feature_spaces(*arguments))
            spaces, hints = learnt
            noise = Ridge(torch.randn(len(hints), 8))
            kept = [noise if kind == absent else s for kind, s in zip(KINDS, spaces, strict=True)]
            # The first and last hints come from the network too.
            return kept, hints[:, [1, 1, 1]] if absent == "network" else hints

        with patch.object(scan, "feature_spaces", without):
            suspect = ImageSet.of_arrays(*sets.suspect, sets.classes)
            removed = audit_images(suspect, None, 0, 0.05, "cpu").removed
        shares.append(removed[sets.planted.poisoned].mean())
    return shares


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a prepared data set")
    parser.add_argument("--images", type=int, default=5000)
    parser.add_argument("--attacks", nargs="+", default=list(STANDARD_FAMILIES))
    arguments = parser.parse_args()
    data = Dataset.open(arguments.data)
    print("attack", "all", *(f"no-{kind}" for kind in KINDS), sep="\t")
    for name in arguments.attacks:
        rate = 0.05 if name == "wanet" else 0.02
        trial = DataTrial("", derive_seed(0, name), name, rate, images=arguments.images)
        shares = removed_shares(draw_sets(trial, data))
        print(name, *(f"{share:.0%}" for share in shares), sep="\t", flush=True)


if __name__ == "__main__":
    main()
