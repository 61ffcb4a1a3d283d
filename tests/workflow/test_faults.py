"""Real workflow runs that are killed, fail, or have their settings changed."""

import json
import os
import shutil
import signal

import pytest
import torch
from live_runs import (
    MODEL,
    ONE_CLASSIFIER,
    SLOW_NETWORK,
    TRAINING_LOG,
    checkpoints,
    last_lines,
    slow_down,
    started,
)
from workflow_support import snakemake, write_config

from trapvine.cli.main import main
from trapvine.core import artifacts

TABLE = "results/tables/detection.parquet"
SHARD = "results/attacks/digits/tmm/seed0/pgd/untargeted-eps0.2/shard0.safetensors"


def training(**settings):
    return {"tmm": {"models": {"tmm": {"per_dataset": {"digits": settings}}}}}


def contents(folder):
    """Every result but the logs, hidden files included."""
    files = (file for file in (folder / "results").rglob("*") if file.is_file())
    return {file.relative_to(folder): file.read_bytes() for file in files if file.suffix != ".log"}


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    write_config(folder, ONE_CLASSIFIER)
    (folder / "slow_network.py").write_text(SLOW_NETWORK)
    snakemake(folder, "detection")
    return folder


@pytest.fixture
def study(unbroken, tmp_path):
    return shutil.copytree(unbroken, tmp_path / "copy")


@pytest.fixture
def untrained(study):
    for name in "trained", "classifiers", "attacks", "scores", "tables":
        shutil.rmtree(study / "results" / name)
    return study


def test_sigkill_in_training_and_in_an_attack_changes_no_bit(unbroken, untrained):
    slow_down(untrained, 0.2)
    with started(untrained, "detection") as run:
        run.wait_until(lambda: checkpoints(untrained))
    [saved] = checkpoints(untrained)
    assert not (untrained / MODEL).exists()
    # What a kill in the middle of a write leaves.
    for target in saved, untrained / MODEL:
        target.with_name(f".node-1~{target.name}").write_bytes(b"half")
    assert "--unlock" in snakemake(untrained, "detection", succeeds=False)
    snakemake(untrained, "--unlock")

    slow_down(untrained, 0.02)
    with started(untrained, "detection") as run:
        run.wait_until(lambda: set(checkpoints(untrained)) - {saved})
    assert "Resuming from" in (untrained / TRAINING_LOG).read_text()
    [saved] = checkpoints(untrained)
    assert 0 < len(artifacts.read_arrays(saved)["row"]) < 256
    snakemake(untrained, "--unlock")

    slow_down(untrained, 0)
    snakemake(untrained, "detection")
    assert "Resuming from" in (untrained / f"{SHARD}.log".replace("/", "/logs/", 1)).read_text()
    assert contents(untrained) == contents(unbroken)


def test_sigterm_saves_at_once_and_says_so(untrained):
    write_config(untrained, ONE_CLASSIFIER, {"compute": {"checkpoint_seconds": 3600}})
    # The third forward pass in training sends the signal, as a shutdown would: to all.
    (untrained / "slow_network.py").write_text(
        SLOW_NETWORK
        + "import itertools, os\npasses = itertools.count(1)\n"
        + f"def wait(net, _): net.training and next(passes) == 3 and os.killpg(0, {signal.SIGTERM})"
    )
    with started(untrained, MODEL) as run:
        run.ends(succeeds=False)
    assert "Progress is saved" in last_lines(run.output.read_text())
    [saved] = checkpoints(untrained)
    assert artifacts.read_arrays(saved)["loop/step"] == 3
    assert not (untrained / MODEL).exists()


def test_a_setting_changed_and_changed_back_costs_no_training(unbroken, study, monkeypatch):
    """In between, training fails: the terminal ends with the cause, and pruning loses nothing."""
    write_config(study, ONE_CLASSIFIER, training(learning_rate=1e30))
    ending = last_lines(snakemake(study, MODEL, succeeds=False))
    assert "train_classifier failed: The training loss stopped being finite" in ending
    assert not (study / MODEL).exists()
    monkeypatch.chdir(study)
    assert main(["prune", "--delete"]) == 0

    write_config(study, ONE_CLASSIFIER)
    snakemake(study, MODEL, "--forcerun", "prepare")  # a rebuilt input costs none either
    assert "Already trained" in (study / TRAINING_LOG).read_text()
    assert main(["prune", "--delete"]) == 0  # the failed run's checkpoint, if it made one
    assert contents(study) == contents(unbroken)


def test_a_truncated_artifact_is_named_and_leaves_no_table(study):
    scores = study / "results/scores/digits/tmm/seed0/clean.parquet"
    os.truncate(scores, scores.stat().st_size // 2)
    ending = last_lines(snakemake(study, "detection", succeeds=False))
    assert "clean.parquet is missing, cut short" in ending
    assert not any(study.glob("results/tables/*"))


def test_a_table_traces_back_to_settings_seed_data_and_versions(unbroken, monkeypatch, capsys):
    monkeypatch.chdir(unbroken)
    assert main(["trace", TABLE]) == 0
    records = json.loads(capsys.readouterr().out)
    data = json.loads((unbroken / "results/data/digits/dataset.json").read_text())
    assert records[TABLE]["data"] == {"results/data/digits": data["content_hash"]}
    assert records["results/data/digits"]["settings"]["source"]["limit"] == 1500
    assert records[SHARD]["settings"]["cell"]["eps"] == 0.2
    assert records[MODEL]["settings"]["seed"] == 0
    assert records[MODEL]["settings"]["recipe"]["architecture"] == "slow_network:build"
    assert torch.__version__.startswith(records[MODEL]["versions"]["torch"])
