import io
import json
import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from trapvine.core.errors import TrapvineError
from trapvine.data import source


def write_parquet(path, images, labels, names=None, **columns):
    cells = []
    for number, image in enumerate(images):
        Image.fromarray(image).save(file := io.BytesIO(), "PNG")
        cells.append({"bytes": file.getvalue(), "path": f"{number}.png"})
    features = {"info": {"features": {"label": {"names": names, "_type": "ClassLabel"}}}}
    metadata = {"huggingface": json.dumps(features)} if names else None
    path.parent.mkdir(exist_ok=True)
    pq.write_table(pa.table({"image": cells, "label": labels, **columns}, metadata=metadata), path)


def test_sharded_parquet_with_names_in_its_metadata(root, noise, load):
    images, labels = noise(150, 4, 5, 3), np.arange(150) % 2
    shards = {"train-00000-of-00002": 0, "train-00001-of-00002": 70, "test-00000-of-00001": 140}
    for name, start in shards.items():
        rows = slice(start, start + 70)
        write_parquet(root / f"data/{name}.parquet", images[rows], labels[rows], ["dog", "cat"])
    (root / "README.md").write_text("A card")
    data = load()
    assert data.classes == ["dog", "cat"]
    assert np.array_equal(data.images, images.transpose(0, 3, 1, 2))
    assert np.array_equal(data.labels, labels)
    assert data.rows["index"].tolist() == [*range(140), *range(10)]
    assert data.rows["name"][71] == "1.png"
    few = load(limit=20)
    assert np.array_equal(few.images[:20], data.images[few.rows["index"][:20]])


def test_a_built_in_name_brings_its_group(root, noise, load):
    tracks = np.arange(100) // 5
    write_parquet(root / "train.parquet", noise(100, 4, 4, 3), tracks % 2, track=tracks)
    assert load("gtsrb").rows.groupby(tracks)["split"].nunique().max() == 1
    assert load("mine").rows.groupby(tracks)["split"].nunique().max() > 1


@pytest.mark.parametrize(
    ("labels", "names", "message"),
    [
        ([0, None], None, "Row 1 .* no label"),
        ([0, -1], None, "Row 1 .* no label"),
        ([0, 2], ["a", "b"], r"\(`2`\) that are not among the 2"),
        ([0, 0], ["a", "b"], "no training images: `b`"),
        ([[0], [0, 1]], None, "one value for each image"),
    ],
)
def test_bad_parquet_labels(root, noise, load, labels, names, message):
    write_parquet(root / "train.parquet", noise(2, 4, 4), labels, names)
    with pytest.raises(TrapvineError, match=message):
        load()


def test_a_corrupt_parquet_image_is_named_by_its_row(root, load):
    pq.write_table(pa.table({"img": [b"junk"], "label": ["a"]}), root / "all.parquet")
    with pytest.raises(TrapvineError, match=r"row 0 of .*all\.parquet"):
        load()


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("channels", [(), (1,), (3,)])
def test_npz(root, noise, load, save, order, channels):
    images, labels = noise(30, 4, 5, *channels), np.arange(30) % 3
    save(root / "train.npz", images=images[:20].copy(order), labels=labels[:20, None])
    save(root / "test.npz", images=images[20:].copy(order), labels=labels[20:].astype(float))
    data = load()
    assert np.array_equal(data.images, images.reshape(30, 4, 5, -1).transpose(0, 3, 1, 2))
    assert np.array_equal(data.labels, labels)
    assert data.rows["source_split"].tolist() == ["train"] * 20 + ["test"] * 10


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"images": np.zeros((4, 5, 5))}, "float64. Save it as uint8"),
        ({"images": np.zeros((4, 3, 8, 8), np.uint8)}, "NHWC"),
        ({"images": np.zeros((4, 64), np.uint8)}, "NHWC"),
        ({"labels": np.arange(3)}, "one value for each image"),
        ({"labels": np.eye(4)}, "one value for each image"),
        ({"labels": np.array([0, 1, 0, None])}, "allow_pickle"),
    ],
)
def test_bad_npz(root, noise, load, change, message):
    np.savez(root / "train.npz", **{"images": noise(4, 5, 5), "labels": np.arange(4)} | change)
    with pytest.raises(TrapvineError, match=message):
        load()


@pytest.mark.parametrize("name", ["train.npz", "train.parquet"])
def test_a_file_cut_short_is_named(root, noise, load, name):
    if name == "train.npz":
        np.savez(root / name, images=noise(4, 5, 5), labels=np.arange(4))
    else:
        write_parquet(root / name, noise(4, 5, 5), np.arange(4))
    (root / name).write_bytes((root / name).read_bytes()[:-50])
    with pytest.raises(TrapvineError, match=f"^Cannot read .*{name}"):
        load()


def test_a_flipped_bit_in_npz_is_caught(root, noise, load):
    np.savez(root / "train.npz", images=noise(40, 32, 32), labels=np.arange(40) % 2)
    content = bytearray((root / "train.npz").read_bytes())
    content[20_000] ^= 1
    (root / "train.npz").write_bytes(content)
    with pytest.raises(TrapvineError, match=r"^Cannot read .*CRC"):
        load(limit=2)


def test_too_many_images_are_refused(root, load):
    images = np.zeros((source.MAX_IMAGES + 1, 1, 1), np.uint8)
    np.savez_compressed(root / "train.npz", images=images, labels=images.ravel())
    with pytest.raises(TrapvineError, match="more than 2,000,000 images"):
        load()


def test_pixels_are_streamed(root, load):
    images = np.zeros((1000, 128, 128, 3), np.uint8)
    images[np.arange(1000), np.arange(1000) % 128, np.arange(1000) // 8] = 255
    np.savez(root / "train.npz", images=images, labels=np.arange(1000) % 2)
    tracemalloc.start()
    load()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < images.nbytes / 4
