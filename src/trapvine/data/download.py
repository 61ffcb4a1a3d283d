"""Fetch, check and unpack the official files of a built-in data set."""

import socket
from http.client import HTTPException
from pathlib import Path

from torchvision.datasets.utils import check_integrity, download_url, extract_archive

from trapvine.config.catalogue import BUILT_IN
from trapvine.core import artifacts
from trapvine.core.errors import TrapvineError

_TIMEOUT_SECONDS = 60


def download(name: str, folder: Path) -> None:
    """Complete `folder`. Files that are there already are checked, and never fetched again."""
    files = {folder / Path(url).name: (url, md5) for url, md5 in BUILT_IN[name].files.items()}
    socket.setdefaulttimeout(_TIMEOUT_SECONDS)  # torchvision sets none, and would wait for ever
    for path, (_, md5) in files.items():
        if path.exists() and not check_integrity(path, md5):
            raise TrapvineError(
                f"{path} is not the official file, whose MD5 is {md5}. Delete or replace it."
            )
    for path, (url, md5) in files.items():
        if path.exists():
            continue
        with artifacts.atomic(path) as temporary:
            try:
                download_url(url, folder, temporary.name, md5)
            except (OSError, RuntimeError, HTTPException) as error:
                missing = [url for path, (url, _) in files.items() if not path.exists()]
                raise TrapvineError(
                    f"Could not download {name} ({error}). Set `datasets.{name}.path` to a copy, "
                    f"or put these files in {folder.absolute()}:\n  " + "\n  ".join(missing)
                ) from error
    for path in files:
        if path.name.endswith((".zip", ".tar.gz")):
            try:
                extract_archive(path)
            except OSError as error:
                raise TrapvineError(f"Could not unpack {path}: {error}") from error
