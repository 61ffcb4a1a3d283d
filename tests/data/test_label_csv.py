import numpy as np
import pytest

from trapvine.core.errors import TrapvineError


@pytest.fixture
def images(put):
    return put("images/b.png", "images/é 1.png", "images/c.png")


@pytest.mark.parametrize(
    "text",
    [
        "file,label\nimages/b.png,dog\nimages/é 1.png,cat\nimages/c.png,dog\n",
        "\ufeffClass ;File Name\r\ndog; b.png\r\n;\r\ncat ;é 1.png\r\ndog;c.png",
        'My photos\n\nid\tlabel\nb\t"dog"\ne\u0301 1\tcat\nc\tdog\n',
        "images\\b.png,dog\n./images/é 1.png,cat\nc.png,dog\n",
    ],
    ids=["plain", "spreadsheet", "title and bare ids", "no header"],
)
def test_spellings_of_one_table(root, images, load, text):
    (root / "labels.csv").write_bytes(text.encode())
    for data in (load(), load(at=root / "labels.csv")):
        assert (data.classes, data.labels.tolist()) == (["cat", "dog"], [1, 0, 1])
        assert np.array_equal(data.images, images)


def test_classes_txt_tells_similar_names_apart(root, images, load):
    (root / "labels.csv").write_text("file,label\nb.png,a\nc.png,A\n")
    (root / "classes.txt").write_text("a\nA\n")
    assert load().labels.tolist() == [0, 1]


def test_numbers_as_numpy_writes_them(root, images, load):
    (root / "labels.csv").write_text("file,label\nb.png,1.000e+01\nc.png,2.000e+00\n")
    assert load().classes == ["2", "10"]


def test_own_columns_splits_and_groups(root, images, load):
    (root / "a.csv").write_text(
        "scan,dx,split,patient\nb.png,1.0,test,x\né 1.png,1,train,y\nc.png,02,train,y\n", "utf-8"
    )
    data = load(image_column="scan", label_column="dx", group="patient")
    assert (data.classes, data.labels.tolist()) == (["1", "2"], [0, 1, 0])
    assert data.rows["split"].tolist() == ["train", "train", "test"]
    assert data.rows["group"].tolist() == [0, 0, 1]
    assert np.array_equal(data.images, images[[1, 2, 0]])


def test_a_table_for_each_split_and_unlisted_images(root, put, load, caplog):
    images = put("train/1.png", "train/2.png", "test/1.png", "test/2.png")
    (root / "train.csv").write_text("file,label\n1.png,a\n2.png,b\n")
    (root / "test.csv").write_text("file,label\n1.png,b\n")
    assert np.array_equal(load().images, images[:3])
    assert "test/2.png" in caplog.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"file,label\nb.png,a\nx.png,b\n", "Line 3.*`x.png`, which is not in"),
        (b"file,label\nb.png,a\nc.png\n", "Line 3.*lacks"),
        (b"file,label\nb.png,a\nc.png,#N/A\n", "Line 3.*lacks.*`#N/A`"),
        (b"file,label\nb.png,0\nc.png,NA\n", "Line 3.*lacks"),
        (b"file,label,set\nb.png,a,fit\nc.png,b,test\n", "Line 2.*`fit`"),
        (b"file,label\nb.png,a\nimages/b.png,b\n", "Line 3.*second time"),
        (b"file,label\nb.png,cat, large\n", "line 2.*more than 2 cells"),
        (b'file,label\nb.png,"a\nc.png,b\n', "Cannot read line 3"),
        (b"file,label,split\nb.png,a,spare\n", "Line 2.*`spare`"),
        (b"file,label\nb.png,cat\nc.png,Cat.\n", "`Cat.` and `cat`.*look like one class"),
        (b"scan,dx\nb.png,a\n", "`label_column`"),
        (b"file,label\n", "labels.csv has a header and no rows"),
        ("file,label\nb.png,a\n".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_bad_table_is_explained(root, images, load, content, message):
    (root / "labels.csv").write_bytes(content)
    with pytest.raises(TrapvineError, match=message):
        load()
