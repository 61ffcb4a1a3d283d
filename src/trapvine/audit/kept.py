"""What is left of a data set after its audits."""

from collections.abc import Sequence

import numpy as np

from trapvine.core.errors import TrapvineError
from trapvine.data.dataset import Dataset


def removed_by_any(data: Dataset, cleaned: Sequence[Dataset]) -> np.ndarray:
    """The positions in `data` of the images that one of its `cleaned` copies lacks."""
    images, *copies = (
        each.rows.set_index(["source_split", "index"]).index for each in [data, *cleaned]
    )
    return np.flatnonzero(~np.all([images.isin(copy) for copy in copies], axis=0))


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
