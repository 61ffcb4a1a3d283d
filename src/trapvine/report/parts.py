"""What a section of the report is made of."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import pandas as pd
from matplotlib.figure import Figure

Row = Mapping[Any, Any]
Tone = Literal["good", "bad", "unsure", "neutral"]


@dataclass(frozen=True)
class Table:
    name: str
    title: str
    caption: str
    # Text for the page and for LaTeX. A cell's second line holds an interval or a count.
    rows: Sequence[Mapping[str, Any]]
    # Numbers for the CSV, and for a second one if there are several seeds.
    values: pd.DataFrame
    over_seeds: pd.DataFrame | None = None
    folded: bool = True

    def compact(self) -> tuple[pd.DataFrame, str]:
        """The columns that vary, and a sentence that gives the constant ones."""
        table = pd.DataFrame(self.rows, dtype=object).fillna("").astype(str)
        table = table.loc[:, (table != "").any()]
        constant = table.columns[table.nunique() == 1]
        if len(constant) in (0, len(table.columns)):
            return table, ""
        cells = (f"{name} = {' '.join(table[name].iloc[0].splitlines())}" for name in constant)
        return table.drop(columns=constant), f"In every row: {'; '.join(cells)}."


@dataclass(frozen=True)
class Picture:
    name: str
    title: str
    caption: str
    figure: Figure
    folded: bool = True


@dataclass(frozen=True)
class Answer:
    """One decision, for the top of the page and for the terminal."""

    headline: str
    tone: Tone = "neutral"
    facts: Sequence[str] = ()
    warnings: Sequence[str] = ()
    code: str = ""
    # The terminal leaves these out when it has many answers to show.
    details: Sequence[str] = ()
    picture: Picture | None = None


@dataclass(frozen=True)
class Section:
    question: str
    answers: Sequence[Answer]
    # What a new reader must know to understand the answers.
    preface: str = ""
    introduction: str = ""
    terms: Mapping[str, str] = field(default_factory=dict)
    # A section without any is not part of the study: its answers say why, on the page only.
    parts: Sequence[Table | Picture] = ()
