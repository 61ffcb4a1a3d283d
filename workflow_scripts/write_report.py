from pathlib import Path
from typing import Any

from trapvine.core import artifacts
from trapvine.report.audit import audit_section
from trapvine.report.detection import detection_section
from trapvine.report.guards import Study
from trapvine.report.latent import latent_section
from trapvine.report.page import write_page
from trapvine.report.paper import paper_section
from trapvine.workflow import paths
from trapvine.workflow.job import run


def main(
    audit: Path | None,
    findings: list[Path],
    detection: list[Path],
    datasets: list[Path],
    attacks: list[Path],
    adaptive: list[str],
    fpr: float,
    guard_subjects: list[dict[str, Any]],
    audited_by: dict[str, list[str]],
    latent: Path | None,
    latent_shift: Path | None,
    grids: list[Path],
    samples: list[Path],
    name: str | None,
    out: Path,
    summary_out: Path,
    tables_out: Path,
    figures_out: Path,
) -> None:
    sections = [audit_section(audit, findings)] if audit else []
    if tables := {path.stem: artifacts.read_table(path) for path in detection}:
        study = Study(
            datasets=dict(zip(tables["classifiers"]["dataset"].unique(), datasets, strict=True)),
            guards={
                (each["dataset"], each["model"], each["detector"]): out.parent
                / paths.GUARD.format(**each)
                for each in guard_subjects
            },
            findings={
                dataset: [out.parent / paths.FINDING.format(case=case) for case in cases]
                for dataset, cases in audited_by.items()
            },
            adaptive=adaptive,
            fpr=fpr,
        )
        sections.append(detection_section(tables, attacks, study))
    sections += [paper_section(tables), latent_section(latent, grids, samples, latent_shift)]
    write_page(name, sections, out, summary_out, tables_out, figures_out)


if __name__ == "__main__":
    run(main)
