"""Pick a case's images, and store what its audit found."""

from pathlib import Path

import numpy as np
import pandas as pd

from trapvine.audit.finding import DatasetFinding, Finding
from trapvine.core import artifacts
from trapvine.core.errors import TrapvineError
from trapvine.data.dataset import Dataset, write_dataset

_SHOWN_IMAGES = 12
_BATCH = 256


def case_rows(suspect: Dataset, trusted: Dataset, same: bool) -> tuple[np.ndarray, np.ndarray]:
    """The suspect's training split as it was given, and every trusted image.

    Where one data set plays both parts, its held-out splits are the trusted ones.
    """
    if same:
        return suspect.split("train"), np.flatnonzero(trusted.rows["split"] != "train")
    if suspect.shape != trusted.shape:
        raise TrapvineError(
            f"The suspect images are {list(suspect.shape)} and the trusted ones "
            f"{list(trusted.shape)}. Give both data sets the same size and channels."
        )
    return np.flatnonzero(suspect.rows["source_split"] == "train"), np.arange(len(trusted.rows))


def shared_labels(suspect: Dataset, trusted: Dataset) -> np.ndarray:
    """The trusted labels, renumbered by class name to agree with the suspect's."""
    if unknown := [name for name in trusted.classes if name not in suspect.classes]:
        raise TrapvineError(
            f"The trusted set has the class {unknown[0]!r}, which the suspect set lacks. "
            "Give both the same class names, as folder names or in classes.txt."
        )
    return np.array([suspect.classes.index(name) for name in trusted.classes])[trusted.labels]


def ranking(data: Dataset, rows: np.ndarray, finding: DatasetFinding, level: float) -> pd.DataFrame:
    """The audited images, the most suspect first. `row` is the position in the data set."""
    table = data.rows.iloc[rows][["index", "name", "label"]].assign(
        row=rows,
        class_name=np.array(data.classes)[data.labels[rows]],
        score=finding.scores,
        removed=finding.suspects & (finding.p_value <= level),
        planted=data.rows["poisoned"].to_numpy()[rows],
    )
    return table.sort_values("score", ascending=False, kind="stable")


def write_finding(
    path: Path,
    finding: Finding,
    case: str,
    level: float,
    data: Dataset,
    trusted_count: int,
    ranked: pd.DataFrame | None = None,
) -> None:
    """Store the finding with its verdict. `ranked` is given for a suspect data set."""
    flagged = bool(finding.p_value <= level)
    row = {
        "case": case,
        "subject": "autoencoder" if ranked is None else "dataset",
        "p_value": float(finding.p_value),
        "flagged": flagged,
        "verdict": "flagged" if flagged else "clear",
        "notes": [],
        "level": level,
        "affected": [data.classes[number] for number in finding.affected] if flagged else [],
        "n_trusted": trusted_count,
        "size": "x".join(map(str, data.shape[1:])),
        **{f"p_{name}": float(p_value) for name, p_value in finding.evidence.items()},
    }
    arrays = {
        "trigger": finding.trigger,
        "mask": finding.mask,
        "class_scores": finding.class_scores,
    }
    names = []
    if ranked is not None:
        row |= {
            "n_suspect": len(ranked),
            "n_removed": int(ranked["removed"].sum()),
            "n_planted": int(ranked["planted"].sum()),
        }
        top = ranked.head(_SHOWN_IMAGES)
        arrays["top_images"] = data.floats(top["row"].to_numpy())
        names = [
            name or f"row {index}" for name, index in zip(top["name"], top["index"], strict=True)
        ]
    artifacts.write_arrays(path, arrays, finding=row, classes=data.classes, top_names=names)


def write_cleaned(data: Dataset, removed: np.ndarray, folder: Path) -> None:
    kept = np.setdiff1d(np.arange(len(data.rows)), removed)
    batches = (data.images[kept[start : start + _BATCH]] for start in range(0, len(kept), _BATCH))
    write_dataset(folder, batches, data.shape, data.rows.iloc[kept], data.classes)
