"""Files that earlier releases wrote, against the values that those releases gave for them.

Release 0.2.1 made the guard, data set and table from `0.2.1/study.yaml`, and saved the checkpoint
after 20 steps of the recipe in `0.2.1/recorded.json`. Never remake these files with newer code.
"""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from trapvine import Guard, Monitor
from trapvine.compute.checkpoints import Checkpoint
from trapvine.config.classifier import ClassifierRecipe
from trapvine.config.data import DataSource
from trapvine.core import artifacts
from trapvine.data.dataset import Dataset
from trapvine.data.prepare import prepare
from trapvine.training.classifier import train_classifier

STORED = Path(__file__).parent / "0.2.1"
RECORDED = json.loads((STORED / "recorded.json").read_text())


@pytest.fixture(scope="module")
def data():
    return Dataset.open(STORED / "data")


@pytest.fixture(scope="module")
def images(data):
    return torch.from_numpy(data.floats(data.split("test")))


def test_a_guard_from_0_1_0_gives_the_same_verdicts():
    folder = Path(__file__).parent / "0.1.0"
    verdict = Guard.load(folder / "guard").check(np.load(folder / "images.npy"))
    assert verdict.labels.tolist() == [6, 6, 3, 10, 6, 10]
    expected = [-0.4478, -0.243, -0.1238, 0.6059, -0.6611, 0.07]
    assert verdict.scores.tolist() == pytest.approx(expected, abs=1e-3)


def test_a_hardened_guard_gives_the_same_verdicts(images):
    guard, recorded = Guard.load(STORED / "guard"), RECORDED["guard"]
    images = torch.cat([images, guard.model.trap.probe(images[::20], 0.9)])
    verdict = guard.check(images)
    assert verdict.labels.tolist() == recorded["labels"]
    fired = {str(row): list(names) for row, names in enumerate(verdict.filters) if names}
    assert fired == recorded["filters"]
    for scores in verdict.scores, guard.margin(images):
        np.testing.assert_allclose(scores, recorded["scores"], atol=1e-3)
    np.testing.assert_allclose(guard.model(images[:2]), recorded["logits"], atol=1e-3)
    assert guard.about == json.loads((STORED / "guard/guard.json").read_text())


def test_a_monitor_takes_the_stored_guard(images):
    verdict, alarm = Monitor(Guard.load(STORED / "guard")).observe("client", images[::20])
    assert verdict.labels.tolist() == RECORDED["guard"]["labels"][: len(images) : 20]
    assert not alarm


def test_a_prepared_data_set_opens_whole(data):
    assert RECORDED["data"] == {
        "pixels_sha256": hashlib.sha256(data.images.tobytes()).hexdigest(),
        "shape": list(data.images.shape),
        "classes": data.classes,
        "content_hash": data.content_hash,
        "labels": data.labels.tolist(),
        "groups": data.groups.tolist(),
        **{split: data.split(split).tolist() for split in ("train", "calibration", "test")},
    }


def test_a_prepared_data_set_is_a_source_for_a_new_study(data, tmp_path):
    prepare("old", DataSource(path=str(STORED / "data")), STORED / "data", 0, tmp_path / "new")
    again = Dataset.open(tmp_path / "new")
    for split in "train", "calibration", "test":
        assert np.array_equal(again.images[again.split(split)], data.images[data.split(split)])
        assert np.array_equal(again.labels[again.split(split)], data.labels[data.split(split)])


def test_a_table_opens_whole():
    table = artifacts.read_table(STORED / "detection.parquet")
    assert json.loads(table.to_json(orient="records")) == RECORDED["table"]


def test_training_resumes_from_a_checkpoint_to_the_same_model(data, images, tmp_path):
    path = Path(shutil.copy(STORED / "checkpoint.safetensors", tmp_path))
    recipe = ClassifierRecipe(**RECORDED["checkpoint"]["recipe"])
    rows = data.split("train")
    # Training afresh would give the same model, so make sure that the checkpoint is taken up.
    assert Checkpoint(path).load()["loop/step"] == 20
    model = train_classifier(
        data.images, data.labels, data.classes, recipe, 0, checkpoint=Checkpoint(path), rows=rows
    )
    np.testing.assert_allclose(model(images[:3]), RECORDED["checkpoint"]["logits"], atol=5e-3)
