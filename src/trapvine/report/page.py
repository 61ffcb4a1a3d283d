"""Write the page, the terminal's summary, and each table and figure as a file."""

import base64
import io
import warnings
from collections.abc import Sequence
from pathlib import Path

import jinja2
import pandas as pd

from trapvine.core import artifacts
from trapvine.core.spreadsheet import as_text
from trapvine.report.latex import to_latex
from trapvine.report.parts import Picture, Section, Table
from trapvine.report.summary import summary_text

_TEMPLATE = Path(__file__).with_name("page.html")


def write_page(
    name: str | None,
    sections: Sequence[Section],
    page: Path,
    summary: Path,
    tables: Path,
    figures: Path,
) -> None:
    parts = [part for section in sections for part in section.parts]
    parts += [
        answer.picture for section in sections for answer in section.answers if answer.picture
    ]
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
    template = jinja2.Template(_TEMPLATE.read_text("utf-8"), autoescape=True, trim_blocks=True)
    html = template.render(
        name=name,
        sections=sections,
        png=_png,
        tables=tables.relative_to(page.parent).as_posix(),
        figures=figures.relative_to(page.parent).as_posix(),
        about=artifacts.provenance.get(),
    )
    for path, text in (page, html), (summary, summary_text(sections)):
        with artifacts.atomic(path) as temporary:
            temporary.write_text(text, "utf-8")


def _export(table: Table, folder: Path) -> None:
    _write_csv(table.values, folder / f"{table.name}.csv")
    shown, note = table.compact()
    if table.over_seeds is not None:
        _write_csv(table.over_seeds, folder / f"{table.name}_over_seeds.csv")
    (folder / f"{table.name}.tex").write_text(to_latex(shown, f"{table.caption} {note}"), "utf-8")


def _write_csv(values: pd.DataFrame, path: Path) -> None:
    # With the byte order mark, Excel reads accents correctly.
    values.map(as_text).to_csv(path, index=False, encoding="utf-8-sig")


def _png(picture: Picture) -> str:
    content = io.BytesIO()
    picture.figure.savefig(content, format="png")
    return base64.b64encode(content.getvalue()).decode()
