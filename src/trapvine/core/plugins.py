"""Import code that is named as `module:attribute`."""

import pkgutil
import sys
from collections.abc import Iterable
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from trapvine.core.errors import TrapvineError

PACKAGE_PARENT = Path(__file__).parents[2]


def resolve(reference: str) -> Any:
    """Find `reference` among the installed packages, or else in the working directory."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        return pkgutil.resolve_name(reference)
    except (ImportError, AttributeError) as error:
        raise TrapvineError(
            f"Could not import {reference}: {error}. "
            "Install it, or put its file in the working directory."
        ) from error


def find_source(module: str, search: Iterable[Path | str] | None = None) -> Path | None:
    """The file of `module`, found without importing it."""
    folders = [str(folder) for folder in search or [*sys.path, PACKAGE_PARENT, Path.cwd()]]
    spec = None
    for name in module.split("."):
        if not (spec := PathFinder.find_spec(name, folders)):
            return None
        # Read off the spec's own list: a namespace package's would look for its parent.
        locations = spec.submodule_search_locations
        folders = list(getattr(locations, "_path", locations) or [])
    return Path(spec.origin) if spec and spec.origin else None
