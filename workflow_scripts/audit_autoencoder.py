from pathlib import Path

from trapvine.audit.autoencoder.audit import audit_autoencoder
from trapvine.audit.autoencoder.loading import load_supplied
from trapvine.config.audit import Case
from trapvine.data.dataset import Dataset
from trapvine.workflow.job import run


def main(trusted: Path, name: str, case: Case, level: float, seed: int, out: Path) -> None:
    assert case.autoencoder is not None
    data = Dataset.open(trusted)
    model = load_supplied(Path(case.autoencoder).expanduser(), case.architecture, data.shape)
    finding = audit_autoencoder(model, data.images, data.labels, len(data.classes), seed, level)
    columns = {"case": name, "subject": "autoencoder", "level": level, "n_trusted": len(data.rows)}
    finding.write(out, data.classes, columns | {"size": "x".join(map(str, data.shape[1:]))})


if __name__ == "__main__":
    run(main)
