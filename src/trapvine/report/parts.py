"""What a section of the report is made of."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
from matplotlib.figure import Figure


@dataclass(frozen=True)
class Table:
    name: str
    title: str
    caption: str
    # Text for the page and for LaTeX.
    shown: pd.DataFrame
    # Numbers for the CSV.
    values: pd.DataFrame
    folded: bool = False


@dataclass(frozen=True)
class Picture:
    name: str
    title: str
    caption: str
    figure: Figure


@dataclass(frozen=True)
class Section:
    question: str
    # Plain sentences, for the top of the page and for the terminal.
    answers: list[str]
    introduction: str
    parts: list[Table | Picture] = field(default_factory=list)


def percent(share: float) -> str:
    return "" if pd.isna(share) else f"{share:.1%}"


def with_interval(row: Mapping[Any, Any], name: str) -> str:
    """For example `4.8% (3.6 to 6.3)`."""
    if pd.isna(row.get(name)):
        return ""
    return f"{row[name]:.1%} ({100 * row[name + '_lo']:.1f} to {100 * row[name + '_hi']:.1f})"


def whole(count: float) -> str:
    return "" if pd.isna(count) else f"{int(count):,}"


def eps_text(eps: float) -> str:
    """`4/255` where it is such a fraction, and a decimal otherwise."""
    if math.isnan(eps):
        return ""
    steps = round(eps * 255)
    return f"{steps}/255" if math.isclose(steps, eps * 255) and steps % 51 else f"{eps:.4g}"


def subject_columns(row: Mapping[Any, Any]) -> dict[str, Any]:
    """The leading columns of a table's row: its classifier, and its detector if it has one."""
    names = {"Data set": "dataset", "Model": "model", "Seed": "seed", "Detector": "detector"}
    return {title: row[name] for title, name in names.items() if name in row}


def change_text(row: Mapping[Any, Any]) -> str:
    """A harmless change, such as `noise 2/255`."""
    if row["change"] == "none":
        return "unchanged"
    amount = eps_text(row["amount"]) if row["change"] == "noise" else f"{row['amount']:g}"
    return f"{row['change']} {amount}"


def table_of(rows: list[dict[str, Any]]) -> pd.DataFrame:
    """Text rows as a table, less the columns that are empty throughout."""
    table = pd.DataFrame(rows).fillna("").astype(str)
    return table.loc[:, (table != "").any()]
