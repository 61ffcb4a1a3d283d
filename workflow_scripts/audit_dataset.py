from pathlib import Path

from trapvine.audit import cases
from trapvine.audit.dataset.audit import Sample, audit_dataset
from trapvine.config.audit import Case
from trapvine.core import artifacts
from trapvine.data.dataset import Dataset
from trapvine.workflow.job import run


def main(
    suspect: Path,
    trusted: Path,
    name: str,
    case: Case,
    level: float,
    seed: int,
    out: Path,
    ranking_out: Path,
    cleaned_out: Path,
) -> None:
    theirs, ours = Dataset.open(suspect), Dataset.open(trusted)
    rows, trusted_rows = cases.case_rows(theirs, ours, same=case.suspect == case.trusted)
    labels = cases.shared_labels(theirs, ours)
    finding = audit_dataset(
        Sample(theirs.images[rows], theirs.labels[rows], theirs.groups[rows]),
        Sample(ours.images[trusted_rows], labels[trusted_rows], ours.groups[trusted_rows]),
        len(theirs.classes),
        seed,
    )
    ranking = cases.ranking(theirs, rows, finding, level)
    artifacts.write_table(ranking_out, ranking)
    cases.write_cleaned(theirs, ranking.loc[ranking["removed"], "row"].to_numpy(), cleaned_out)
    cases.write_finding(out, finding, name, level, theirs, len(trusted_rows), ranking)


if __name__ == "__main__":
    run(main)
