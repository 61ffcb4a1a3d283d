"""Write the page, the terminal's summary, and each table and figure as a file."""

import base64
import io
import warnings
from collections.abc import Sequence
from pathlib import Path

import jinja2

from trapvine.core import artifacts
from trapvine.core.spreadsheet import as_text
from trapvine.report import TEMPLATE
from trapvine.report.parts import Picture, Section, Table


def write_page(
    name: str | None,
    sections: Sequence[Section],
    page: Path,
    summary: Path,
    tables: Path,
    figures: Path,
) -> None:
    parts = [part for section in sections for part in section.parts]
    # A name in a script that the font lacks is drawn as boxes; the page's text still has it.
    warnings.filterwarnings("ignore", "Glyph .* missing from font")
    with artifacts.atomic(tables) as table_folder, artifacts.atomic(figures) as figure_folder:
        table_folder.mkdir()
        figure_folder.mkdir()
        for part in parts:
            if isinstance(part, Table):
                _export(part, table_folder)
            else:
                part.figure.savefig(figure_folder / f"{part.name}.pdf")
    template = jinja2.Template(TEMPLATE.read_text("utf-8"), autoescape=True)
    html = template.render(name=name, sections=sections, png=_png, about=artifacts.provenance.get())
    lines = [
        line
        for section in sections
        for line in (section.question, *(f"  {answer}" for answer in section.answers))
    ]
    # Control characters in a class name would be commands to a terminal.
    printable = ["".join(filter(str.isprintable, line)) + "\n" for line in lines]
    for path, text in (page, html), (summary, "".join(printable)):
        with artifacts.atomic(path) as temporary:
            temporary.write_text(text, "utf-8")


def _export(table: Table, folder: Path) -> None:
    # With the byte order mark, Excel reads accents correctly.
    table.values.map(as_text).to_csv(
        folder / f"{table.name}.csv", index=False, encoding="utf-8-sig"
    )
    table.shown.to_latex(folder / f"{table.name}.tex", index=False, escape=True)


def _png(picture: Picture) -> str:
    content = io.BytesIO()
    picture.figure.savefig(content, format="png")
    return base64.b64encode(content.getvalue()).decode()
