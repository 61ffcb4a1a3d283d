"""Pack the data of gpu.py and gpu_models.py, small enough to copy to a GPU machine.

    python benchmarks/gpu_data.py FOLDER

FOLDER holds `cifar10` and `gtsrb`, each in any supported layout.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np

from trapvine.config.data import DataSource
from trapvine.core.errors import TrapvineError
from trapvine.data.dataset import Dataset, write_dataset
from trapvine.data.prepare import prepare

PACKED = [
    Path(__file__).resolve().parents[1] / "results/gpu-data" / n for n in ("cifar10", "gtsrb")
]
# With their test images, two sets of this size take 56 MiB. That leaves 8 of 64 for the code.
_TRAINING_IMAGES, _TEST_IMAGES = 8000, 1500


def open_packed(folder: Path) -> Dataset:
    if not folder.exists():
        sys.exit(f"{folder} does not exist. Run: python benchmarks/gpu_data.py FOLDER")
    return Dataset.open(folder)


def pack(root: Path, out: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        whole = Path(scratch, out.name)
        prepare(out.name, DataSource(path=str(root), limit=_TRAINING_IMAGES), root, 0, whole)
        data = Dataset.open(whole)
        spare = np.random.default_rng(0).permutation(data.split("test"))[_TEST_IMAGES:]
        kept = np.setdiff1d(np.arange(len(data.rows)), spare)
        write_dataset(out, [data.images[kept]], data.shape, data.rows.iloc[kept], data.classes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    try:
        for out in PACKED:
            pack(folder / out.name, out)
    except TrapvineError as error:
        sys.exit(str(error))
    size = sum(file.stat().st_size for out in PACKED for file in out.iterdir())
    print(f"Wrote {size / 2**20:.0f} MiB to {PACKED[0].parent}")


if __name__ == "__main__":
    main()
