import numpy as np
import pytest

from trapvine.core.errors import TrapvineError
from trapvine.data.delivered import Delivered
from trapvine.data.tree import image_files


def test_every_file_at_its_own_size_joins_the_prepared_rows(root, put, load):
    labelled = ["train/a/0.png", "train/b/0.png", "val/b/0.png"]
    others = ["test/0.png", "train/a/.hidden.png", "logo.png"]
    names = labelled + others
    pixels = {name: put(name, size=(5 + n, 9))[0] for n, name in enumerate(names)}
    (root / "train/a/._0.png").write_bytes(b"junk")
    delivered = Delivered.open(root)
    rows = delivered.rows
    assert rows.set_index("name")["label"][names].tolist() == [0, 1, 1, -1, -1, -1]
    assert rows["file"].tolist() == [str(root / name) for name in rows["name"]]
    for position, name in enumerate(rows["name"]):
        assert np.array_equal(delivered.read(position), pixels[name])
    joined = load().rows.merge(rows, on=["source_split", "index"])
    assert joined["name_x"].tolist() == joined["name_y"].tolist() == labelled


def test_a_folder_without_labels(root, put):
    images = put("1.png", "2.png")
    delivered = Delivered.open(root)
    assert (delivered.classes, delivered.rows["label"].tolist()) == ([], [-1, -1])
    assert np.array_equal(list(delivered.stream()), images)
    with pytest.raises(TrapvineError, match="have no class"):
        delivered.require_labels()


def test_a_container_is_read_in_any_order(root, noise):
    images = noise(8, 1, 4, 5)
    np.savez(root / "train.npz", images=images[:5, 0], labels=np.arange(5) % 2)
    np.savez(root / "test.npz", images=images[5:, 0])
    delivered = Delivered.open(root)
    for position in (0, 1, 6, 6, 2, 7):
        assert np.array_equal(delivered.read(position), images[position])
    assert np.array_equal(list(delivered.stream([1, 4, 5])), images[[1, 4, 5]])


def test_images_are_found_by_content_and_when_hidden(root, put):
    put(".a.png", ".git/b.png", "c.png", "d.png")
    (root / "d.png").rename(root / "d.txt")
    for junk in ("._c.png", "notes.txt"):
        (root / junk).write_bytes(b"junk")
    (root / "again").symlink_to(root)
    assert image_files(root) == [root / name for name in (".a.png", ".git/b.png", "c.png", "d.txt")]
