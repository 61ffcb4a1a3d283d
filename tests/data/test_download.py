"""Downloads, against a server on the loopback interface."""

import hashlib
import inspect
import shutil
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import pytest
from torchvision import datasets

from trapvine.config.catalogue import BUILT_IN, BuiltIn
from trapvine.core.errors import TrapvineError
from trapvine.data.download import download


@pytest.fixture
def archive(tmp_path, root, put, monkeypatch):
    """The served file of a built-in data set named `tiny`."""
    put("a/0.png", "b/0.png")
    path = Path(shutil.make_archive(tmp_path / "served/tiny", "zip", tmp_path, root.name))
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=path.parent))
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    url = f"http://127.0.0.1:{server.server_port}/tiny.zip"
    files = {url: hashlib.md5(path.read_bytes()).hexdigest()}
    monkeypatch.setitem(BUILT_IN, "tiny", BuiltIn((3, 6, 8), files=files))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield path
    server.shutdown()
    server.server_close()


def test_download_and_unpack(tmp_path, root, archive):
    download("tiny", tmp_path / "got")
    assert (tmp_path / "got/source/b/0.png").read_bytes() == (root / "b/0.png").read_bytes()


@pytest.mark.parametrize("spoil", [Path.unlink, lambda path: path.write_bytes(b"other")])
def test_a_failure_says_what_to_put_where_and_that_works(tmp_path, archive, spoil):
    content, folder = archive.read_bytes(), tmp_path / "got"
    spoil(archive)
    with pytest.raises(TrapvineError, match=r"put these files in .*got:\n  http.*/tiny\.zip"):
        download("tiny", folder)
    assert not list(folder.iterdir())
    (folder / "tiny.zip").write_bytes(content)
    download("tiny", folder)
    assert (folder / "source/a/0.png").exists()


def test_a_wrong_file_put_by_hand_is_refused_and_kept(tmp_path, archive):
    (tmp_path / "tiny.zip").write_bytes(b"mine")
    with pytest.raises(TrapvineError, match="not the official file"):
        download("tiny", tmp_path)
    assert (tmp_path / "tiny.zip").read_bytes() == b"mine"


@pytest.mark.parametrize("name", ["mnist", "cifar10", "svhn", "gtsrb"])
def test_addresses_and_checksums_are_those_of_torchvision(name):
    source = inspect.getsource(getattr(datasets, name.upper()))
    for url, md5 in BUILT_IN[name].files.items():
        base, _, file = url.rpartition("/")
        assert base in source
        assert md5 in source[source.index(file) :][:200]
