import unicodedata

import numpy as np
import pytest
from PIL import Image
from torchvision.datasets import ImageFolder

from trapvine.core.errors import TrapvineError


def test_class_folders_read_as_torchvision_reads_them(root, put, load):
    put(*(f"{name}/{number}.png" for name in ("train", "car", "ship") for number in range(12)))
    data, peer = load(), ImageFolder(root)
    assert data.classes == peer.classes
    assert data.labels.tolist() == peer.targets
    assert np.array_equal(data.images.transpose(0, 2, 3, 1), [np.array(im) for im, _ in peer])
    assert data.rows["index"].tolist() == list(range(36))
    assert data.rows["name"][1] == "car/1.png"
    assert set(data.rows["source_split"]) == {"train"}


@pytest.mark.parametrize(
    ("folders", "expected"),
    [
        (["train", "val", "test"], {"train": "train", "val": "calibration", "test": "test"}),
        (["Training", "Validation"], {"Training": "train", "Validation": "test"}),
        (["seg_train", "seg_test"], {"seg_train": "train", "seg_test": "test"}),
    ],
)
def test_split_folders_are_kept(put, load, folders, expected):
    put(*(f"unzipped/{folder}/{name}/0.png" for folder in folders for name in "ab"))
    data = load()
    assert data.classes == ["a", "b"]
    assert dict(zip(data.rows["name"].str.split("/").str[0], data.rows["split"], strict=True)) == (
        expected
    )


def test_stray_files_and_odd_names_change_nothing(root, put, load, caplog):
    put("café noir/1 é.png", "café noir/2.png", "thé/1.png", "thé/2.png")
    clean = load()
    (root / "thé/2.png").rename(root / "thé/2.PNG")
    (root / "café noir").rename(root / unicodedata.normalize("NFD", "café noir"))
    for name in [".DS_Store", "__MACOSX/thé/._1.png", "thé/._1.png", "thé/Thumbs.db", "thé/a.txt"]:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(b"junk")
    (root / "train_log.csv").write_text("epoch,loss\n1,0.5\n")
    assert load().content_hash == clean.content_hash
    assert "thé/a.txt" in caplog.text


def test_numbered_classes_sort_as_numbers_and_can_be_named(root, put, load):
    put(*(f"{number}/0.png" for number in range(11)))
    assert load().classes == [str(number) for number in range(11)]
    (root / "classes.txt").write_text("\n".join("abcdefghijk"))
    data = load()
    assert data.classes[data.labels[data.rows["name"] == "10/0.png"][0]] == "k"


def test_classes_txt_orders_named_classes(root, put, load):
    put("cat/0.png", "dog/0.png")
    (root / "classes.txt").write_bytes("\ufeffdog\r\ncat\r\n\r\n".encode())
    data = load()
    assert (data.classes, data.labels.tolist()) == (["dog", "cat"], [1, 0])


def test_shape_is_kept_only_if_uniform_and_modest(root, put, load):
    for name in "ab":
        (root / name).mkdir()
        Image.effect_noise((8, 6), 50).save(root / name / "grey.png")
    assert load().shape == (1, 6, 8)
    put("b/colour.png")
    assert load().shape == (3, 6, 8)
    put("b/other.png", size=(9, 9))
    assert load().shape == (3, 64, 64)
    assert load(size=[4, 5], channels=1).shape == (1, 4, 5)
    put("a/grey.png", "b/grey.png", "b/colour.png", "b/other.png", size=(129, 129))
    assert load().shape == (3, 64, 64)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["train/a/0.png", "train/b/0.png", "test/c/0.png"], "`c`.*training split lacks"),
        (["train/0.png", "test/0.png"], "no class"),
        (["a/0.png", "b/0.png", "loose.png"], "no class: `loose.png`"),
        (["val/a/0.png", "test/a/0.png"], "no `train/`"),
        (["0.png"], "no class"),
        ([], "holds no images"),
    ],
)
def test_a_wrong_arrangement_is_explained(put, load, names, message):
    put(*names)
    with pytest.raises(TrapvineError, match=message):
        load()


def test_threads_keep_large_images_in_order(root, load, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    for shade in range(40):
        (root / str(shade // 20)).mkdir(exist_ok=True)
        Image.new("L", (600, 500), shade).save(root / f"{shade // 20}/{shade:02}.png")
    assert load(size=1).images.ravel().tolist() == list(range(40))


def test_an_empty_class_is_named(root, put, load):
    put("a/0.png", "b/0.png")
    (root / "c").mkdir()
    with pytest.raises(TrapvineError, match="no images: `c`"):
        load()


@pytest.mark.parametrize("settings", [{}, {"size": 8, "channels": 3}])
@pytest.mark.parametrize("name", ["broken.png", "photo.heic", "link.png"])
def test_an_unreadable_image_is_named_and_nothing_is_written(root, put, load, settings, name):
    put("a/0.png", "b/0.png")
    if name == "link.png":
        (root / "b" / name).symlink_to("gone.png")
    else:
        (root / "b" / name).write_bytes(b"junk")
    with pytest.raises(TrapvineError, match=f"^Cannot read .*b/{name}"):
        load(**settings)
    assert list(root.parent.iterdir()) == [root]


def test_a_group_needs_a_table(put, load):
    put("a/0.png", "b/0.png")
    with pytest.raises(TrapvineError, match="no column or key `patient`"):
        load(group="patient")
