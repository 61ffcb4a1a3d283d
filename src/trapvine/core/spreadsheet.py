"""Keep users' text from becoming a formula when a CSV is opened."""

from typing import Any


def as_text(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell
