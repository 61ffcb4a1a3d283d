from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import torch

from trapvine.audit.classifier.audit import scan_and_repair
from trapvine.audit.classifier.opening import trusted_for
from trapvine.config.audit import Case
from trapvine.config.data import DataSource
from trapvine.core import artifacts
from trapvine.data.dataset import Dataset
from trapvine.evaluation.onnx_export import write_classifier
from trapvine.models.loading import load_classifier
from trapvine.models.sources import open_model
from trapvine.workflow.job import Job, run


def main(
    job: Job,
    trusted: Path | None,
    sources: dict[str, DataSource],
    name: str,
    case: Case,
    level: float,
    seed: int,
    out: Path,
    repaired_out: Path,
) -> None:
    assert case.classifier
    source = open_model(case.classifier, case.architecture)
    with (
        nullcontext(Dataset.open(trusted))
        if trusted
        else trusted_for(source, sources["trusted"], seed)
    ) as data:
        model = load_classifier(source, data, job.device)
        audit = scan_and_repair(model, data.images, data.labels, seed, level)
        probe = torch.from_numpy(data.floats(audit.finding.held_out[:8]))
    notes = audit.finding.notes
    with artifacts.atomic(repaired_out) as folder:
        folder.mkdir()
        if audit.repaired is not None:
            problems = write_classifier(audit.repaired.cpu(), probe, folder)
            notes = [*notes, f"The repaired model is in {repaired_out}.", *problems]
    columns = {"case": name, "subject": "classifier", "level": level, **audit.figures}
    replace(audit.finding, notes=notes).write(out, audit.classes, columns)


if __name__ == "__main__":
    run(main)
