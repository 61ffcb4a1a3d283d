"""Import code that is named as `module:attribute`."""

import pkgutil
import sys
from pathlib import Path
from typing import Any

from trapvine.errors import TrapvineError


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
