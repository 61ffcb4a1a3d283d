from pathlib import Path

from trapvine.report.audit import audit_section
from trapvine.report.detection import detection_section
from trapvine.report.latent import latent_section
from trapvine.report.page import write_page
from trapvine.runtime.job import run


def main(
    audit: Path | None,
    findings: list[Path],
    detection: Path | None,
    classifiers: Path | None,
    roc: Path | None,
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
    if detection and classifiers and roc:
        sections.append(detection_section(detection, classifiers, roc, datasets, attacks, adaptive))
    if latent:
        sections.append(latent_section(latent, grids, samples))
    write_page(name, sections, out, summary_out, tables_out, figures_out)


if __name__ == "__main__":
    run(main)
