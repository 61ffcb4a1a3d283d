"""A data set that trapvine itself wrote, such as an audit's cleaned copy."""

from pathlib import Path

import numpy as np

from trapvine.data.dataset import EXCLUDED, SPLITS, Dataset
from trapvine.data.source import Part

FILES = {"dataset.json", "images.safetensors", "rows.parquet"}


def read_prepared(folder: Path) -> list[Part]:
    data = Dataset.open(folder)

    # Excluded copies go back to their source's split, and their groups exclude them again.
    splits = data.rows["split"].where(data.rows["split"] != EXCLUDED, data.rows["source_split"])

    def part(split: str) -> Part:
        own = np.flatnonzero(splits == split)
        return Part(
            folder,
            split,
            data.labels[own],
            lambda rows: (data.images[own[row]].transpose(1, 2, 0) for row in rows),
            names=data.rows["name"].iloc[own].tolist(),
            groups=data.groups[own],
            classes=data.classes,
            prepared=data,
        )

    return [part(split) for split in SPLITS]
