"""Numbers as the report prints them."""

import math
from collections.abc import Iterable
from typing import Any

import pandas as pd

from trapvine.report.parts import Row


def percent(share: float) -> str:
    return "" if pd.isna(share) else f"{share:.1%}"


def whole(count: float | None) -> str:
    return "" if count is None or pd.isna(count) else f"{round(count):,}"


def spread(row: Row, name: str) -> str:
    """In points: the standard deviation over seeds or, for one seed, the 95% interval."""
    if pd.notna(deviation := row.get(f"{name}_sd", math.nan)):
        return f"± {100 * deviation:.1f}"
    if pd.notna(low := row.get(f"{name}_lo", math.nan)):
        return f"({100 * low:.1f} to {100 * row[name + '_hi']:.1f})"
    return ""


def rate_cell(row: Row, name: str) -> str:
    return "" if pd.isna(row.get(name)) else f"{row[name]:.1%}\n{spread(row, name)}".strip()


def mean_rate(row: Row, name: str) -> str:
    """For a sentence: `4.8%`, or `4.8% ± 0.3` over several seeds."""
    several = pd.notna(row.get(f"{name}_sd"))
    return f"{row[name]:.1%} {spread(row, name)}" if several else percent(row[name])


def eps_text(eps: float) -> str:
    """`4/255` where it is such a fraction, and a decimal otherwise."""
    if math.isnan(eps):
        return ""
    steps = round(eps * 255)
    return f"{steps}/255" if math.isclose(steps, eps * 255) and steps % 51 else f"{eps:.4g}"


def change_text(row: Row, prefix: str = "") -> str:
    """A harmless change, such as `noise 2/255`."""
    if row["change"] == "none":
        return "unchanged"
    amount = eps_text(row["amount"]) if row["change"] == "noise" else f"{row['amount']:g}"
    return f"{prefix}{row['change'].replace('jpeg', 'JPEG')} {amount}"


def shorten(name: str, length: int) -> str:
    """Both ends are kept, since either can be what tells two names apart."""
    head = length // 3
    return name if len(name) <= length else f"{name[:head]}…{name[head + 1 - length :]}"


def quoted(class_name: str) -> str:
    """In quotes, so that the class named 0 does not read as a count."""
    return f'"{shorten(class_name, 60)}"'


def listed(words: Iterable[str]) -> str:
    *others, last = words
    return f"{', '.join(others)} and {last}" if others else last


def subject_columns(row: Row) -> dict[str, Any]:
    """The leading columns of a table's row: its classifier, and its detector if it has one."""
    names = {"Data set": "dataset", "Model": "model", "Detector": "detector"}
    return {title: row[name] for title, name in names.items() if name in row}
