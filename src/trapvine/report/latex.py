"""A table as LaTeX that needs no package and fits the text block of a standard article."""

import itertools
import textwrap
import unicodedata
from collections.abc import Iterator, Sequence

import pandas as pd

# In points, with an 8-point font: the article class's text width, less a little for
# kerning, and the gap between columns.
_PAGE_WIDTH, _GAP = 340, 7
_LINES_IN_A_BLOCK = 44
_WIDEST_CELL = 150
# The columns that say what a row is about. Each block of a wide table repeats them.
_KEYS = {"Data set", "Model", "Detector", "Case", "Condition", "Attack", "Mode", "eps", "Threat"}
_KEYS |= {"Against", "Result"}
_ESCAPES = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\char34}",
    "`": "{`}",
    # After a line break, these two would be read as its arguments.
    "[": "{[}",
    "*": "{*}",
    "±": r"$\pm$",
    "…": r"\dots{}",
}
# Grave, acute, circumflex, tilde, diaeresis, ring, caron and cedilla.
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))
# Upper bounds in points, from the metrics of Computer Modern at 8 points.
_CHARACTER_WIDTHS = {
    character: width
    for width, characters in {
        2.9: " .,:;'-ijlf",
        3.4: "()rst_I",
        4.3: "0123456789/acegoz",
        4.8: "bdhknpquvxy",
        6.7: "±=+wABCDEFGHJKLNOPQRSTUVXYZ",
        7.1: "%m",
    }.items()
    for character in characters
}
_WIDEST_CHARACTER = 10.0
_OPENING = r"""\begingroup\fontsize{8}{10}\selectfont\setlength{\tabcolsep}{3.5pt}\frenchspacing
\providecommand{\toprule}{\hline}\providecommand{\midrule}{\hline}\providecommand{\bottomrule}{\hline}
"""


def to_latex(table: pd.DataFrame, note: str) -> str:
    """A table too wide or too long for a page is cut into blocks. `note` is set below them."""
    keys = [name for name in table if name in _KEYS]
    columns = {name: _wrapped(name, table[name], _WIDEST_CELL) for name in table}
    widths = {name: _column_width(cells) for name, cells in columns.items()}
    widest = max((widths[name] for name in table if name not in keys), default=0)
    # Narrow the widest key until the keys leave room for any other column.
    while sum(widths[name] for name in keys) + widest > _PAGE_WIDTH:
        name = max(keys, key=widths.__getitem__)
        columns[name] = _wrapped(name, table[name], widths[name] - 2 * _GAP)
        widths[name] = _column_width(columns[name])
    panels = [[*keys]]
    for name in table.columns.drop(keys):
        if sum(widths[each] for each in [*panels[-1], name]) > _PAGE_WIDTH:
            panels.append([*keys])
        panels[-1].append(name)
    blocks = [block for panel in panels for block in _blocks([columns[name] for name in panel])]
    blocks.append("\\raggedright " + "\n".join(map(_escaped, _wrap(note, _PAGE_WIDTH))))
    return (
        _OPENING
        + "\\par\\medskip\n".join(f"{block}\n" for block in blocks)
        + "\\par\\bigskip\\endgroup\n"
    )


def _column_width(cells: Sequence[list[str]]) -> float:
    return _GAP + max(_width(line) for cell in cells for line in cell)


def _wrapped(header: str, cells: pd.Series, limit: float) -> list[list[str]]:
    """The lines of the header and of each cell. The header wraps to the width of the cells."""
    body = [_wrap(cell, limit) for cell in cells]
    pieces = [*header.split(), *(line for cell in body for line in cell)]
    return [_wrap(header, min(limit, max(map(_width, pieces)))), *body]


def _wrap(text: str, limit: float) -> list[str]:
    lines = []
    for part in unicodedata.normalize("NFC", text).split("\n"):
        part = "".join(map(_printable, part))
        for length in range(int(limit / _width(" ")), 0, -1):
            wrapped = textwrap.wrap(part, length)
            if all(_width(line) <= limit for line in wrapped):
                break
        lines += wrapped
    return lines or [""]


def _printable(character: str) -> str:
    """pdfLaTeX stops at a letter that its fonts lack, so that is spelt as a code point."""
    letter, *marks = list(unicodedata.normalize("NFD", character))
    known = " " <= letter <= "~" and len(marks) < 2 and set(marks) <= _ACCENTS.keys()
    return character if known or character in _ESCAPES else f"U+{ord(character):04X}"


def _escaped(line: str) -> str:
    pieces = []
    for character in line:
        letter, *marks = list(unicodedata.normalize("NFD", character))
        letter = _ESCAPES.get(letter, letter)
        pieces.append(f"\\{_ACCENTS[marks[0]]}{{{letter}}}" if marks else letter)
    return "".join(pieces)


def _width(line: str) -> float:
    return sum(_CHARACTER_WIDTHS.get(character, _WIDEST_CHARACTER) for character in line)


def _blocks(columns: Sequence[list[list[str]]]) -> Iterator[str]:
    header, *rows = (_row_lines(cells) for cells in zip(*columns, strict=True))
    bodies: list[list[str]] = [[]]
    for lines in rows:
        if bodies[-1] and len(header) + len(bodies[-1]) + len(lines) > _LINES_IN_A_BLOCK:
            bodies.append([])
        bodies[-1] += lines
    for body in bodies:
        opening = f"\\noindent\\begin{{tabular}}{{{'l' * len(columns)}}}"
        rules = ["\\toprule", *header, "\\midrule", *body, "\\bottomrule"]
        yield "\n".join([opening, *rules, "\\end{tabular}"])


def _row_lines(cells: Sequence[list[str]]) -> list[str]:
    lines = itertools.zip_longest(*cells, fillvalue="")
    return [" & ".join(map(_escaped, line)) + r" \\" for line in lines]
