"""Measure the data audit's peak memory as a set grows.

    python benchmarks/audit_memory.py results/data/cifar10 [--sizes 62000 500000] [--side 16]

The images are random crops of the given ones, with BadNets on 0.3%. Each set is saved as a file,
and audited in a process of its own.
"""

import argparse
import multiprocessing
import re
import tempfile
import time
from pathlib import Path

import numpy as np

import trapvine
from trapvine.backdoors.plant import plant
from trapvine.config.poison import Poison
from trapvine.data.dataset import Dataset


def write_crops(data: Dataset, count: int, side: int, path: Path) -> np.ndarray:
    """Returns which of them are poisoned."""
    rng = np.random.default_rng(0)
    windows = np.lib.stride_tricks.sliding_window_view(data.images, (side, side), (2, 3))
    rows, tops, lefts = (rng.integers(windows.shape[axis], size=count) for axis in (0, 2, 3))
    crops, poison = windows[rows, :, tops, lefts], Poison(trigger="badnets", target=0)
    planted = plant(crops, data.labels[rows], len(data.classes), poison, 0)
    np.savez(path, images=planted.images.transpose(0, 2, 3, 1), labels=planted.labels)
    return planted.poisoned


def audit(path: Path) -> tuple[np.ndarray, float, float]:
    removed = trapvine.audit_dataset(path, device="cpu").images["removed"].to_numpy()
    # Unlike `getrusage`, this leaves out the parent's memory.
    (peak_kb,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return removed, time.process_time(), int(peak_kb) / 2**20


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a prepared data set")
    parser.add_argument("--sizes", type=int, nargs="+", default=[62_000, 500_000])
    parser.add_argument("--side", type=int, default=16)
    arguments = parser.parse_args()
    for count in arguments.sizes:
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "crops.npz")
            poisoned = write_crops(Dataset.open(arguments.data), count, arguments.side, path)
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                removed, seconds, peak = pool.apply(audit, [path])
        print(
            f"{count:,} images: {peak:.2f} GB, {seconds:.0f} CPU-seconds; removed "
            f"{removed[poisoned].mean():.1%} of the poison and {removed[~poisoned].mean():.3%} of "
            "the rest",
            flush=True,
        )


if __name__ == "__main__":
    main()
