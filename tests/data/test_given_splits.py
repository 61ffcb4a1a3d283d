"""Splits and labels are read as the source gives them, or the conflict is named."""

import numpy as np
import pandas as pd
import pytest

from trapvine.core.errors import TrapvineError


def splits_by_name(data):
    return dict(zip(data.rows["name"], data.rows["source_split"], strict=True))


@pytest.mark.parametrize("pattern", ["{0}/{1}/1.png", "images/{0}_set/{1}.png", "{1}/{0}/1.png"])
def test_one_table_above_split_folders(root, put, load, pattern):
    rows = [(pattern.format(s, kind), kind, s) for s in ("train", "test") for kind in "ab"]
    put(*(row[0] for row in rows))
    (root / "metadata.csv").write_text(
        "file_name,label\n" + "".join(f"{f},{k}\n" for f, k, _ in rows)
    )
    for data in (load(), load(at=root / "metadata.csv")):
        assert splits_by_name(data) == {file: split for file, _, split in rows}


@pytest.mark.parametrize(
    ("column", "train", "test"),
    [
        ("set", "train", "test"),
        ("Usage", "Training", "PublicTest"),
        ("data set", "TRAIN", "holdout"),
        ("anything", "train", "test"),
        ("is_train", 1, 0),
        ("is_test", False, True),
    ],
)
@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_a_split_column(root, put, load, column, train, test, kind):
    files = [f"{number}.png" for number in range(4)]
    images = put(*files)
    table = pd.DataFrame({"image": files, "label": [*"abab"], column: [test, train, train, test]})
    getattr(table, f"to_{kind}")(root / f"all.{kind}", index=False)
    data = load(at=root / f"all.{kind}")
    assert data.rows["split"].tolist() == ["train", "train", "test", "test"]
    assert np.array_equal(data.images, images[[1, 2, 0, 3]])


@pytest.fixture
def pets(put):
    names = [f"{kind}/{number}.png" for kind in ("cat", "dog") for number in range(4)]
    put(*names)
    return names


@pytest.mark.parametrize("name", ["checked.csv", "labels.csv"])
@pytest.mark.parametrize("labels", ["cat cat cat dog dog dog dog dog", "0 0 0 1 1 1 1 1"])
def test_a_table_that_contradicts_the_folders(root, pets, load, name, labels):
    pd.DataFrame({"file": pets, "label": labels.split()}).to_csv(root / name, index=False)
    with pytest.raises(
        TrapvineError, match=rf"{name} and the folders .* `cat/3.png` lies in `cat`"
    ):
        load()
    assert load(at=root / name).labels.tolist() == [0, 0, 0, 1, 1, 1, 1, 1]


def test_saved_predictions_never_replace_the_folders(root, pets, load):
    clean = load()
    saved = pd.DataFrame({"file": [f"source/{name}" for name in pets], "label": [0] * 4 + [1] * 4})
    for table in (saved, saved[:3]):
        table.to_csv(root / "checked.csv", index=False)
        assert load().content_hash == clean.content_hash
    saved.assign(label=0).to_csv(root / "checked.csv", index=False)
    with pytest.raises(TrapvineError, match=r"checked\.csv and the folders"):
        load()


def test_folders_that_are_not_classes(root, put, load):
    put(*(names := [f"part{number // 3}/{number}.png" for number in range(6)]))
    pd.DataFrame({"file": names, "label": [*"aabaab"]}).to_csv(root / "labels.csv", index=False)
    assert load().labels.tolist() == [0, 0, 1, 0, 0, 1]


def test_two_tables_of_the_same_images_are_both_named(root, put, load):
    put("1.png", "2.png")
    for name in ("labels", "checked"):
        (root / f"{name}.csv").write_text("file,label\n1.png,a\n2.png,b\n")
    with pytest.raises(TrapvineError, match=r"labels\.csv.*checked\.csv"):
        load()


@pytest.mark.parametrize(
    "classes", [("car", "ship", "train"), ("bullet train", "cat", "dog", "owl", "test tube")]
)
def test_classes_named_like_splits(put, load, classes):
    put(*(f"{name}/{time}/0.png" for name in classes for time in ("day", "night")))
    assert load().classes == list(classes)


def test_a_doubtful_train_folder_is_settled_by_classes_txt(root, put, load):
    put(*(f"{name}/{time}/0.png" for name in ("car", "train") for time in ("day", "night")))
    with pytest.raises(TrapvineError, match="could be a split, or a class like `car`"):
        load()
    (root / "classes.txt").write_text("car\ntrain\n")
    assert load().labels.tolist() == [0, 0, 1, 1]


def test_split_folders_inside_class_folders(put, load):
    put(*(names := [f"{kind}/{split}/0.png" for kind in "ab" for split in ("train", "test")]))
    assert splits_by_name(load()) == {name: name.split("/")[1] for name in names}


@pytest.mark.parametrize("test", [{"labels": np.full(5, -1)}, {}])
def test_an_unlabelled_test_split_gives_way_to_validation(root, noise, load, test):
    for split in ("train", "val"):
        np.savez(root / f"{split}.npz", images=noise(10, 4, 4), labels=np.arange(10) % 2)
    np.savez(root / "test.npz", images=noise(5, 4, 4), **test)
    data = load()
    assert (len(data.rows), data.classes) == (20, ["0", "1"])
    assert data.split("test").tolist() == list(range(10, 20))


@pytest.mark.parametrize("test", ["id\n0\n1\n", "id,label\n0,\n1,\n", "id,label\n0,-1\n1,-1\n"])
def test_kaggles_layout(root, put, load, test):
    images = put(*(f"train/{n}.png" for n in range(10)), "test/0.png", "test/1.png")
    (root / "train.csv").write_text("id,label\n" + "".join(f"{n},{n % 2}\n" for n in range(10)))
    (root / "test.csv").write_text(test)
    (root / "sample_submission.csv").write_text("id,label\n0,0\n1,0\n")
    data = load()
    assert np.array_equal(data.images, images[:10])
    assert len(data.split("test")) == 2


@pytest.mark.parametrize("loose", ["test/0.png", "test/unknown/0.png", "unlabeled/0.png"])
def test_a_folder_of_unlabelled_images_is_left_out(put, load, loose):
    put("train/a/0.png", "train/b/0.png", loose)
    assert load().rows["name"].tolist() == ["train/a/0.png", "train/b/0.png"]


def test_labels_of_minus_one_and_one(root, noise, load):
    for split in ("train", "test"):
        np.savez(root / f"{split}.npz", images=noise(4, 4, 4), labels=[1, -1, -1, 1])
    data = load()
    assert (data.classes, data.labels.tolist()) == (["-1", "1"], [1, 0, 0, 1] * 2)


def test_a_group_that_spans_the_sources_splits_is_excluded(root, noise, load):
    for split, patients in {"train": [1, 1, 2, 2], "test": [2, 3, 3, 4]}.items():
        np.savez(root / f"{split}.npz", images=noise(4, 4, 4), labels=[0, 1] * 2, patient=patients)
    assert load(group="patient").split("test").tolist() == [5, 6, 7]
