import itertools

import numpy as np
import pytest
from PIL import Image

from trapvine.config.data import DataSource
from trapvine.data.dataset import Dataset
from trapvine.data.prepare import prepare


@pytest.fixture
def root(tmp_path):
    (tmp_path / "source").mkdir()
    return tmp_path / "source"


@pytest.fixture
def load(tmp_path, root):
    """Prepare what the test has put under `root`."""
    numbers = itertools.count()

    def load(name="mine", at=root, seed=0, **settings):
        folder = tmp_path / f"prepared-{next(numbers)}"
        prepare(name, DataSource(**settings), at, seed, folder)
        return Dataset.open(folder)

    return load


@pytest.fixture
def noise():
    generator = np.random.default_rng(0)
    return lambda *shape: generator.integers(0, 256, shape, np.uint8)


@pytest.fixture
def put(root, noise):
    """Save a random image under `root` for each name, and return them all as NCHW."""

    def put(*names, size=(6, 8)):
        images = noise(len(names), *size, 3)
        for name, image in zip(names, images, strict=True):
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(image).save(root / name)
        return images.transpose(0, 3, 1, 2)

    return put
