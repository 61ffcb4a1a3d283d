"""How many copies `prepare` finds, and how well it keeps undeclared groups in one split.

python benchmarks/leaks.py SOURCE [--group COLUMN]
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from trapvine.config.data import DataSource
from trapvine.data.copies import find_copies
from trapvine.data.dataset import Dataset
from trapvine.data.delivered import Delivered
from trapvine.data.images import read_image, through_jpeg
from trapvine.data.prepare import prepare

ALTERED_IMAGES = 600


def resized(image: np.ndarray) -> np.ndarray:
    channels, height, width = image.shape
    small = read_image(image.transpose(1, 2, 0), (channels, height // 2, width // 2))
    return read_image(small.transpose(1, 2, 0), image.shape)


CHANGES = {
    "JPEG 90": lambda image: through_jpeg(image, 90),
    "JPEG 50": lambda image: through_jpeg(image, 50),
    "half size": resized,
    "dimmed to 60%": lambda image: (image * 0.6).astype(np.uint8),
}


def report_recall(images: np.ndarray) -> None:
    chosen = np.random.default_rng(1).permutation(len(images))[:ALTERED_IMAGES]
    copies = [change(images[row]) for change in CHANGES.values() for row in chosen]
    groups = find_copies(np.concatenate([images, copies]))
    found = groups[len(images) :].reshape(len(CHANGES), -1) == groups[chosen]
    for name, share in zip(CHANGES, found.mean(axis=1), strict=True):
        print(f"{name}: {share:.1%} found")


def report_leak(source: Path, group: str, scratch: Path, data: Dataset) -> None:
    delivered = Delivered.open(source, DataSource(group=group))
    rows = delivered.rows[delivered.rows["source_split"] == "train"]

    def leak(name: str, prepared: Dataset, groups: np.ndarray) -> None:
        shared = np.isin(groups[prepared.split("calibration")], groups[prepared.split("train")])
        print(f"{name}: {shared.mean():.1%} of calibration shares a group with training")

    leak("as given", data, rows["group"].to_numpy())
    shuffled = np.random.default_rng(1).permutation(len(rows))
    for name, order in {"no names, in order": rows["name"].argsort(), "shuffled": shuffled}.items():
        images = data.images[order].transpose(0, 2, 3, 1)
        np.savez(scratch / "all.npz", images=images, labels=data.labels[order])
        prepare("source", DataSource(test=0), scratch / "all.npz", 0, scratch / "again")
        leak(name, Dataset.open(scratch / "again"), rows["group"].to_numpy()[order])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("--group", help="a column of true groups, which `prepare` is not told")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        prepare("source", DataSource(), arguments.source, 0, Path(scratch, "data"))
        data = Dataset.open(Path(scratch, "data"))
        print(f"{len(data.rows):,} images: {dict(data.copies)}")
        report_recall(data.images)
        if arguments.group:
            report_leak(arguments.source, arguments.group, Path(scratch), data)


if __name__ == "__main__":
    main()
