import pytest
import torch
from workflow_support import snakemake, write_config

from trapvine.config.classifier import ClassifierRecipe
from trapvine.config.data import DataSource
from trapvine.config.registry import DETECTORS
from trapvine.core import artifacts
from trapvine.data.dataset import Dataset
from trapvine.data.prepare import prepare
from trapvine.detectors.calibration import calibrate
from trapvine.detectors.detector import make_detector
from trapvine.training.classifier import train_classifier

torch.set_num_threads(1)


@pytest.fixture(scope="session")
def tiny_run(tmp_path_factory):
    """The folder of one finished tiny study, with the terminal's output. Copy it to change it."""
    folder = tmp_path_factory.mktemp("tiny")
    hardened = {"models": {"hardened": {"width": 8, "epochs": 14, "batch_size": 32}}}
    lists = {"attacks": ["pgd", "selective"], "detectors": ["hardened", "tmm-o", "tmm-la"]}
    effort = {"selective": {"steps": 4}, "query": {"steps": 100}}
    checks = {"eps": [0.1], "options": effort, "checks": {"images": 16, "scales": [0.5]}}
    write_config(folder, {"tmm": hardened | lists | checks})
    (folder / "terminal.txt").write_text(snakemake(folder))
    return folder


@pytest.fixture(scope="session")
def digits(tmp_path_factory):
    """3,000 real digits at 14x14."""
    folder = tmp_path_factory.mktemp("digits") / "data"
    prepare("digits", DataSource(limit=3000, size=14), None, 0, folder)
    return Dataset.open(folder)


@pytest.fixture(scope="session")
def trap_model(digits):
    trap = {"spot": (0, 0), "opacity": (0.05, 0.99)}
    recipe = ClassifierRecipe(width=8, epochs=20, shift=1, trap=trap)
    rows = digits.split("train")
    return train_classifier(digits.images, digits.labels, digits.classes, recipe, 0, rows=rows)


@pytest.fixture(scope="session")
def tmm_o(digits, trap_model):
    detector = make_detector("tmm-o", DETECTORS["tmm-o"], trap_model)
    calibrate(detector, digits, 0.1, 0)
    return detector


@pytest.fixture
def as_job():
    """Sets the provenance of what is written next."""
    before = artifacts.provenance.set(None)
    yield lambda key, *outputs: artifacts.provenance.set({"key": key, "outputs": outputs})
    artifacts.provenance.reset(before)
