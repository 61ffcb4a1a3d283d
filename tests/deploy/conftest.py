"""A small trained guard and its data, without running a study."""

from pathlib import Path

import pytest
import torch

from trapvine import Guard
from trapvine.data.dataset import Dataset


@pytest.fixture(scope="session")
def stored():
    return Path(__file__).parents[1] / "stored/0.2.1"


@pytest.fixture(scope="session")
def small_guard(stored):
    return Guard.load(stored / "guard")


@pytest.fixture(scope="session")
def small_data(stored):
    return Dataset.open(stored / "data")


@pytest.fixture(scope="session")
def test_images(small_data):
    return torch.from_numpy(small_data.floats(small_data.split("test")))
