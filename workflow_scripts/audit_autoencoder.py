from pathlib import Path

from trapvine.audit import cases
from trapvine.audit.autoencoder.audit import audit_autoencoder
from trapvine.audit.autoencoder.loading import load_supplied
from trapvine.config.audit import Case
from trapvine.data.dataset import Dataset
from trapvine.workflow.job import run


def main(trusted: Path, name: str, case: Case, level: float, seed: int, out: Path) -> None:
    assert case.autoencoder is not None
    data = Dataset.open(trusted)
    model = load_supplied(Path(case.autoencoder).expanduser(), case.architecture, data.shape)
    finding = audit_autoencoder(model, data.images, data.labels, len(data.classes), seed)
    cases.write_finding(out, finding, name, level, data, len(data.rows))


if __name__ == "__main__":
    run(main)
