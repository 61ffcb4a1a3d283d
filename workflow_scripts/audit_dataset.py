from pathlib import Path

from trapvine.audit.dataset.listing import Listing
from trapvine.audit.dataset.result import DatasetAudit
from trapvine.config.audit import Case
from trapvine.config.data import DataSource
from trapvine.core import artifacts
from trapvine.data.dataset import Dataset
from trapvine.workflow.job import Job, run


def main(
    suspect: Path | None,
    trusted: Path | None,
    sources: dict[str, DataSource],
    name: str,
    case: Case,
    level: float,
    seed: int,
    out: Path,
    ranking_out: Path,
    removed_out: Path,
    kept_out: Path,
    job: Job,
) -> None:
    def listing(role: str, prepared: Path | None, splits: list[str]) -> Listing:
        if prepared is None:
            source = sources[role]
            return Listing.of_files(Path(str(source.path)).expanduser(), source, seed)
        plays_both = case.suspect == case.trusted
        return Listing.of_prepared(Dataset.open(prepared), splits if plays_both else None)

    theirs = listing("suspect", suspect, ["train"])
    ours = listing("trusted", trusted, ["calibration", "test"]) if case.trusted else None
    result = DatasetAudit.run(theirs, ours, seed, level, job.device)
    artifacts.write_table(ranking_out, result.ranking)
    result.write_lists(removed_out, kept_out)
    n_trusted = len(ours.rows) if ours else 0
    result.write_finding(
        out, theirs, case=name, subject="dataset", level=level, n_trusted=n_trusted
    )


if __name__ == "__main__":
    run(main)
