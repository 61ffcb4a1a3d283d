from pathlib import Path

import numpy as np
import pytest

from trapvine.cli.main import main
from trapvine.core import artifacts
from trapvine.workflow.ownership import Owner, claim


@pytest.fixture
def write(as_job, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write_file(name, key, output):
        as_job(key, f"results/{output}.safetensors")
        artifacts.write_arrays(Path(f"results/{name}.safetensors"), {"weights": np.ones(3)})

    write_file("a/model", "current", "a/model")
    write_file("trained/current", "current", "a/model")
    return write_file


def kept():
    return {file.stem for file in Path("results").glob("[tc]*/*")}


def test_deletes_only_what_was_replaced_and_only_when_told(write):
    write("trained/older", "older", "a/model")
    write("trained/of-a-deleted-study", "of-a-deleted-study", "gone/model")
    write("checkpoints/abandoned", "abandoned", "a/model")
    Path("results/checkpoints/.node-1~half.safetensors").write_bytes(b"half")
    Path("results/b").mkdir()
    write("trained/cleared", "cleared", "b/classifiers/model")
    write("checkpoints/unfinished", "unfinished", "classifiers/model")
    before = kept()
    assert main(["prune"]) == 0
    assert kept() == before
    assert main(["prune", "--delete"]) == 0
    assert kept() == {"current", "cleared", "unfinished"}


def test_it_spares_a_users_copy_and_weights_that_a_study_names(write):
    write("trained/my-best", "older", "a/model")
    write("trained/named", "named", "a/model")
    Path("results/a/notes.safetensors").write_bytes(b"not ours")
    claim(Path("results/a"), Owner(["a.yaml"], {}, ["./results/trained/named.safetensors"]))
    assert main(["prune", "--delete"]) == 0
    assert kept() == {"current", "my-best", "named"}


def test_a_damaged_result_stops_it_from_deleting_the_good_copy(write, capsys):
    Path("results/a/model.safetensors").write_bytes(b"half")
    assert main(["prune", "--delete"]) == 2
    assert "results/a/model.safetensors" in capsys.readouterr().err
    assert kept() == {"current"}
