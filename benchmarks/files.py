"""Preparing a folder of image files beside `ImageFolder` through a `DataLoader`."""

import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from timing import Comparison, timed
from torchvision import datasets, transforms

from trapvine.config.data import DataSource
from trapvine.data.dataset import Dataset
from trapvine.data.prepare import prepare


def compare(name: str, data: Dataset, count: int, suffix: str) -> Comparison:
    with tempfile.TemporaryDirectory() as scratch:
        folder, out = Path(scratch, "files"), Path(scratch, "prepared")
        for number in range(count):
            row = number % len(data.images)
            path = folder / f"c{data.labels[row]:03}" / f"{number:06}{suffix}"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(data.images[row].transpose(1, 2, 0).squeeze()).save(path)
        source = DataSource(size=data.shape[1:])  # the peer does not resize large images either
        seconds, _ = timed(lambda: prepare("files", source, folder, 0, out))
        peer_seconds, loaded = timed(lambda: _image_folder(folder, data.images.shape[1] == 1))
        paths = [*map(str, folder.glob("*/*"))]
        floor, _ = timed(lambda: _decode_all(paths))
        same = np.array_equal(Dataset.open(out).images, loaded)
    return Comparison(
        "Preparing files",
        f"{count:,} {suffix} files of {name}",
        seconds,
        "`ImageFolder`",
        peer_seconds,
        2,
        f"{'the same' if same else 'other'} pixels; Pillow alone takes {floor:.3g} s",
        same,
    )


def _decode_all(paths: list[str]) -> None:
    for path in paths:
        with Image.open(path) as image:
            image.load()


def _image_folder(folder: Path, grey: bool) -> np.ndarray:
    loader = Image.open if grey else datasets.folder.pil_loader  # which would make grey RGB
    images = datasets.ImageFolder(folder, transforms.PILToTensor(), loader=loader)
    return torch.cat([batch for batch, _ in torch.utils.data.DataLoader(images, 256)]).numpy()
