"""What is left of a data set after its audits."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from trapvine.core.errors import TrapvineError
from trapvine.data.dataset import Dataset, write_dataset

_BATCH = 256


def write_kept(data: Dataset, rankings: Sequence[pd.DataFrame], folder: Path) -> None:
    """Copy `data` without the images that any of its audits' `rankings` marks as removed."""
    removed = pd.concat(rankings).query("removed").set_index(["split", "index"]).index
    kept = np.flatnonzero(~data.rows.set_index(["source_split", "index"]).index.isin(removed))
    batches = (data.images[kept[start : start + _BATCH]] for start in range(0, len(kept), _BATCH))
    rows = data.rows.iloc[kept]
    write_dataset(folder, batches, data.shape, rows, data.classes, data.decoding, data.copies)


def require_every_class(before: Dataset, after: Dataset, cases: Sequence[str]) -> None:
    """Refuse data from which the audits `cases` took a class's last training image."""
    had, has = (
        {data.classes[label] for label in np.unique(data.labels[data.split("train")])}
        for data in (before, after)
    )
    if emptied := sorted(had - has):
        raise TrapvineError(
            f"The audit {' and '.join(cases)} removed every training image of the class "
            f"{' and '.join(map(repr, emptied))} as poisoned, so no classifier is trained. Its "
            "images.parquet lists them. Get clean images of that class, or leave the class out."
        )
