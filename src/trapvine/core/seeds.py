"""Stable digests, and independent seeds derived from them."""

import hashlib
import json
from pathlib import Path
from typing import Any


def digest(*parts: Any) -> str:
    """Hash JSON values, whatever the order of their keys."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def derive_seed(*parts: Any) -> int:
    """A seed for one use, named by `parts`, that does not depend on what ran before it."""
    return int(digest(*parts), 16) % 2**31
