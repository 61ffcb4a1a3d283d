from pathlib import Path

from trapvine.core import artifacts
from trapvine.report.audit import audit_section
from trapvine.report.detection import detection_section
from trapvine.report.latent import latent_section
from trapvine.report.page import write_page
from trapvine.report.paper import paper_section
from trapvine.workflow.job import run


def main(
    audit: Path | None,
    findings: list[Path],
    detection: list[Path],
    datasets: list[Path],
    attacks: list[Path],
    adaptive: list[str],
    latent: Path | None,
    grids: list[Path],
    samples: list[Path],
    name: str | None,
    out: Path,
    summary_out: Path,
    tables_out: Path,
    figures_out: Path,
) -> None:
    sections = []
    if audit:
        sections.append(audit_section(audit, findings))
    if tables := {path.stem: artifacts.read_table(path) for path in detection}:
        sections.append(detection_section(tables, datasets, attacks, adaptive))
        if comparison := paper_section(tables):
            sections.append(comparison)
    if latent:
        sections.append(latent_section(latent, grids, samples))
    write_page(name, sections, out, summary_out, tables_out, figures_out)


if __name__ == "__main__":
    run(main)
