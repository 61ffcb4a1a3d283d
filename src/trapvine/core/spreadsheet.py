"""Keep users' text from becoming a formula when a CSV is opened."""

from typing import Any

_FORMULA_STARTS = tuple("=+-@\t\r")


def as_text(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell


def unquoted(cell: str) -> str:
    """Undo `as_text`, so that a CSV that trapvine wrote can be read as a label file."""
    return cell[1:] if cell[:1] == "'" and cell.startswith(_FORMULA_STARTS, 1) else cell
