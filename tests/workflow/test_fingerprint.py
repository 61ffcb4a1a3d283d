"""A change to any file that is read changes the fingerprint."""

from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest

from trapvine.workflow.fingerprint import fingerprint


@pytest.fixture(autouse=True)
def in_a_study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("meta").mkdir()


def notices(path, changed):
    """Whether writing `changed`, and then changing it, each give a new fingerprint."""
    seen = set()
    Path(changed).parent.mkdir(parents=True, exist_ok=True)
    for content in ("one", "other", "other"):
        seen.add(fingerprint.__wrapped__(Path(path), True))  # as a new process would
        Path(changed).write_text(content)
    return len(seen) == 3


@pytest.mark.parametrize("path", ["meta", "meta/labels.{}"])
@pytest.mark.parametrize(("suffix", "delimiter"), [("csv", ","), ("csv", ";"), ("tsv", "\t")])
def test_images_that_a_label_file_lists(path, suffix, delimiter):
    names = ["../images/a, b.png", "..\\images\\c.png", Path("far/d.png").absolute(), "e"]
    table = pd.DataFrame({"label": "cat", "scan": names})
    table.to_csv(f"meta/labels.{suffix}", sep=delimiter, index=False)
    for changed in ("images/a, b.png", "images/c.png", "far/d.png", "meta/deep/e.png"):
        assert notices(path.format(suffix), changed)
    assert not notices(path.format(suffix), "images/unlisted.png")


@pytest.mark.parametrize("cell", ["a.png", {"bytes": None, "path": "a.png"}])
def test_what_a_parquet_file_reads(cell):
    other = {"bytes": b"..", "path": "b.png"} if isinstance(cell, dict) else "c.png"
    pd.DataFrame({"image": [cell, other], "label": 0}).to_parquet("meta/all.parquet")
    assert notices("meta/all.parquet", "meta/a.png")
    assert notices("meta/all.parquet", "meta/classes.txt")
    assert not notices("meta/all.parquet", "meta/other.png")


def test_an_onnx_models_weights():
    weights = onnx.numpy_helper.from_array(np.zeros(4, np.float32), "w")
    model = onnx.helper.make_model(onnx.helper.make_graph([], "g", [], [], [weights]))
    onnx.save(model, "meta/m.onnx", save_as_external_data=True, location="w.bin", size_threshold=0)
    assert notices("meta/m.onnx", "meta/w.bin")


def test_hidden_images_count_and_a_studys_own_files_do_not():
    assert notices(".", "meta/.a.png")
    assert not notices(".", "results/figure.png")
    assert not notices(".", "meta/.DS_Store")
