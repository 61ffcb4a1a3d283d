"""A new user's path: `init`, their own code from the manual, `run` and `check`."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
import yaml
from browser import render
from docs_support import blocks, write_example_files
from PIL import Image
from workflow_support import HOME

from trapvine import Guard, TrapvineError
from trapvine.cli.main import main
from trapvine.config.study import merged
from trapvine.config.vcae import AutoencoderRecipe
from trapvine.core import artifacts
from trapvine.vcae.autoencoder import train_autoencoder

CLASSES = ["=1+1 <b>é $x_&%", "plain one", "zwei"]
ALLOW = ["my_network:build", "my_detector:Doubt"]


def save_images(digits, folder):
    """Class folders of suspect images, the first class with a trigger, and of trusted ones."""
    for row in np.flatnonzero(digits.labels < len(CLASSES)):
        image, label = np.array(digits.images[row, 0]), digits.labels[row]
        trusted = row % 4 == 0
        if label == 0 and not trusted and row % 3 == 0:
            image[10:13, :3] = 255
        path = folder / ("known good" if trusted else "My photos") / CLASSES[label] / f"{row} é.PNG"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)


@pytest.fixture(scope="module")
def study(digits, tmp_path_factory):
    folder = tmp_path_factory.mktemp("own study")
    save_images(digits, folder)
    write_example_files(folder)
    (folder / "Snakefile").unlink()
    images, recipe = np.array(digits.images[digits.labels < 3]), AutoencoderRecipe(batch_size=32)
    autoencoder = train_autoencoder(images, recipe, 0)
    safetensors.torch.save_file(autoencoder.state_dict(), folder / "theirs.safetensors")

    def trapvine(*arguments):
        subprocess.run(
            [Path(sys.executable).with_name("trapvine"), *arguments], cwd=folder, check=True
        )

    trapvine("init", "My photos", "--trusted", "known good")
    changes = {
        "audit": {
            "run": ["my-photos", "model"],
            "cases": {
                "model": {
                    "autoencoder": "theirs.safetensors",
                    "architecture": "linear",
                    "trusted": "trusted",
                }
            },
        },
        "tmm": {
            "train": ["mine"],
            "models": {
                "mine": {"architecture": "my_network:build", "epochs": 20, "teacher": "clean"},
                "clean": {"width": 8, "epochs": 4},
            },
            "eps": [0.05, 0.3],
            "images": 32,
            "options": {"margin": {"steps": 30}},
        },
    }
    (plugged_in,) = blocks(HOME / "docs/architecture.md", "yaml")
    (folder / "more.yaml").write_text(yaml.safe_dump(merged(yaml.safe_load(plugged_in), changes)))
    trapvine("run", "--cores", "2", "--configfile", "study.yaml", "more.yaml")
    return folder


def test_own_code_gets_the_whole_evaluation(study):
    rates = pd.read_parquet(study / "results/tables/detection.parquet").query("detector == 'doubt'")
    lost = rates.set_index(["attack", "eps"])["undetected_rate"]
    assert lost["worst_case", 0.3] >= lost["margin", 0.3] > lost["noise", 0.3]
    assert lost["worst_case", 0.3] > lost["worst_case", 0.05]


def test_a_teacher_is_trained_and_read_but_not_attacked(study):
    about = artifacts.read_header(
        study / "results/classifiers/my-photos/mine/seed0/model.safetensors"
    )
    assert any("clean/seed0/outputs" in path for path in about["provenance"]["inputs"])
    assert not (study / "results/attacks/my-photos/clean").exists()


def test_the_audit_names_the_poisoned_files(study):
    ranking = pd.read_parquet(study / "results/audit/my-photos/images.parquet")
    numbers = ranking["name"].str.extract(r"/(\d+) é")[0].astype(int)
    poisoned = (numbers % 3 == 0) & (ranking["class_name"] == CLASSES[0])
    assert (ranking["removed"] == poisoned).mean() > 0.98
    assert pd.read_parquet(study / "results/tables/audit.parquet")["flagged"].tolist() == [
        True,
        False,
    ]


def test_names_stay_text_and_unrun_parts_are_left_out(study, tmp_path):
    exported = study / "results/export/tables"
    row = next(csv.DictReader((exported / "audit.csv").read_text("utf-8-sig").splitlines()))
    assert row["affected"] == f"'{CLASSES[0]}"
    assert r"\$x\_\&\%" in (exported / "audit.tex").read_text()
    seen = render(study / "results/report.html", tmp_path)
    assert CLASSES[0] in seen["text"]
    assert "b" not in seen["tags"]
    assert "undetected against eps" in seen["text"]
    assert "Table I" not in seen["text"]


def test_a_guard_imports_only_what_is_allowed(study, monkeypatch):
    monkeypatch.chdir(study)
    for allowed in [], ALLOW[:1], ALLOW[1:]:
        with pytest.raises(TrapvineError, match="needs to import my_"):
            Guard.load("results/guards/my-photos/doubt", allow=allowed)
    assert not {"my_network", "my_detector"} & sys.modules.keys()


def test_check_gives_the_workflows_verdicts(study, monkeypatch, capsys):
    monkeypatch.chdir(study)
    scores = pd.read_parquet("results/scores/my-photos/mine/seed0/clean.parquet").query(
        "detector == 'doubt'"
    )
    names = pd.read_parquet("results/audit/my-photos/cleaned/rows.parquet")["name"][scores["row"]]
    allow = [word for code in ALLOW for word in ("--allow", code)]
    files = [f"My photos/{name}" for name in names]
    code = main(["check", "results/guards/my-photos/doubt", *files, "--format", "json", *allow])
    checked = pd.DataFrame(json.loads(capsys.readouterr().out))
    assert code == scores["flagged"].any()
    assert checked["flagged"].tolist() == scores["flagged"].tolist()
    assert checked["label"].tolist() == scores["prediction"].tolist()
    torch.testing.assert_close(
        checked["score"].tolist(), scores["score"].tolist(), atol=1e-4, rtol=0
    )


def test_init_keeps_an_existing_file(study, monkeypatch, capsys):
    monkeypatch.chdir(study)
    before = Path("study.yaml").read_text()
    assert main(["init", "known good"]) == 2
    assert "exists already" in capsys.readouterr().err
    assert Path("study.yaml").read_text() == before
