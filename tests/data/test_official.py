"""Tiny files in the official layouts, read by trapvine and by torchvision."""

import gzip
import pickle
import struct

import numpy as np
import pytest
from scipy.io import savemat
from torchvision import datasets

from trapvine.core.errors import TrapvineError


def assert_same(data, **peers):
    for split, peer in peers.items():
        rows = (data.rows["source_split"] == split).to_numpy()
        images = [np.atleast_3d(np.array(image)).transpose(2, 0, 1) for image, _ in peer]
        assert np.array_equal(data.images[rows], images)
        assert data.labels[rows].tolist() == [label for _, label in peer]


def test_mnist(root, noise, load):
    raw = root / "MNIST/raw"
    raw.mkdir(parents=True)
    for prefix, count in [("train", 20), ("t10k", 10)]:
        images, labels = noise(count, 28, 28), np.arange(count, dtype=np.uint8) % 10
        for name, content in {
            "images-idx3-ubyte": struct.pack(">4i", 2051, count, 28, 28) + images.tobytes(),
            "labels-idx1-ubyte": struct.pack(">2i", 2049, count) + labels.tobytes(),
        }.items():
            (raw / f"{prefix}-{name}").write_bytes(content)
            (raw / f"{prefix}-{name}.gz").write_bytes(gzip.compress(content))
    peers = {"train": datasets.MNIST(root), "test": datasets.MNIST(root, train=False)}
    assert_same(load("mnist"), **peers)
    for path in raw.glob("*.gz"):
        path.unlink()
    assert_same(load(), **peers)
    path = raw / "t10k-images-idx3-ubyte"
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(TrapvineError, match=r"t10k-images.*cut short"):
        load()


@pytest.fixture
def cifar(root, noise):
    folder = root / "cifar-10-batches-py"
    folder.mkdir()
    (folder / "batches.meta").write_bytes(pickle.dumps({"label_names": ["ship", "cat"]}))
    for name, _ in datasets.CIFAR10.train_list + datasets.CIFAR10.test_list:
        content = pickle.dumps({"data": noise(3, 3072), "labels": [1, 0, 1]}, protocol=3)
        # The official files are older than numpy's `_core`.
        (folder / name).write_bytes(content.replace(b"numpy._core", b"numpy.core"))
    return folder


@pytest.mark.filterwarnings("ignore:numpy.core:DeprecationWarning")
def test_cifar10(root, cifar, load, monkeypatch):
    monkeypatch.setattr(datasets.cifar, "check_integrity", lambda *_: True)
    data = load("cifar10")
    assert data.classes == ["ship", "cat"]
    assert_same(data, train=datasets.CIFAR10(root), test=datasets.CIFAR10(root, train=False))


def test_a_cifar10_pickle_cannot_run_code(root, cifar, load):
    (cifar / "data_batch_2").write_bytes(f"cos\nmkdir\n(V{root / 'ran'}\ntR.".encode())
    with pytest.raises(TrapvineError, match=r"data_batch_2.*os\.mkdir"):
        load("cifar10")
    assert not (root / "ran").exists()


def test_svhn(root, noise, load, monkeypatch):
    monkeypatch.setattr(datasets.svhn, "check_integrity", lambda *_: True)
    for split in ("train", "test", "extra"):
        labels = np.arange(1, 11, dtype=np.uint8)[:, None]
        savemat(root / f"{split}_32x32.mat", {"X": noise(32, 32, 3, 10), "y": labels})
    assert_same(load("svhn"), train=datasets.SVHN(root), test=datasets.SVHN(root, "test"))


def test_gtsrb(root, put, load):
    frames = [(c, track, frame) for c in range(2) for track in range(10) for frame in range(3)]
    put(*("gtsrb/GTSRB/Training/{:05}/{:05}_{:05}.ppm".format(*f) for f in frames), size=(32, 32))
    put(*(f"gtsrb/GTSRB/Final_Test/Images/0000{n}.ppm" for n in range(2)), size=(32, 32))
    (root / "gtsrb/GTSRB/Training/00000/GT-00000.csv").touch()
    with pytest.raises(TrapvineError, match=r"GTSRB_Final_Test_GT\.zip"):
        load("gtsrb")
    (root / "gtsrb/GT-final_test.csv").write_text(
        "Filename;Width;ClassId\n00000.ppm;32;1\n00001.ppm;32;0\n"
    )
    data = load("gtsrb")
    assert_same(data, train=datasets.GTSRB(root), test=datasets.GTSRB(root, "test"))
    splits = data.rows["split"][:60].to_numpy().reshape(20, 3)
    assert (splits == splits[:, :1]).all()
    assert (splits == "calibration").sum() == 6


def test_tiny_imagenet(root, put, load):
    names = ["train/n01/images/n01_0", "train/n02/images/n02_0", "val/images/val_0"]
    put(*(f"{name}.JPEG" for name in [*names, "test/images/test_0"]), size=(64, 64))
    (root / "words.txt").write_text("n00\tentity\nn01\tgoldfish, Carassius auratus\nn02\tfrog\n")
    (root / "val/val_annotations.txt").write_text("val_0.JPEG\tn02\t0\t1\t2\t3\n")
    data = load("tiny_imagenet")
    assert data.classes == ["n01 goldfish", "n02 frog"]
    assert data.labels.tolist() == [0, 1, 1]
    assert data.rows["name"].tolist() == [f"{name}.JPEG" for name in names]
    assert data.rows["split"].tolist() == ["train", "train", "test"]
    (root / "val/images/val_0.JPEG").unlink()
    with pytest.raises(TrapvineError, match=r"lists `val_0\.JPEG`"):
        load("tiny_imagenet")
