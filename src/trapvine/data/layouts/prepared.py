"""A data set that trapvine itself wrote, such as an audit's cleaned copy."""

from pathlib import Path

from trapvine.data.dataset import SPLITS, Dataset
from trapvine.data.source import Part

FILES = {"dataset.json", "images.safetensors", "rows.parquet"}


def read_prepared(folder: Path) -> list[Part]:
    data = Dataset.open(folder)

    def part(split: str) -> Part:
        own = data.split(split)
        return Part(
            folder,
            split,
            data.labels[own],
            lambda rows: (data.images[own[row]].transpose(1, 2, 0) for row in rows),
            names=data.rows["name"].iloc[own].tolist(),
            groups=data.groups[own],
            classes=data.classes,
            decoding=data.decoding,
        )

    return [part(split) for split in SPLITS if len(data.split(split))]
