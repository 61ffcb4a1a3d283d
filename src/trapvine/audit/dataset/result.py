"""The audit of a data set as a user gets it: by name, with a row for each image."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch

from trapvine.audit.dataset.audit import audit_images
from trapvine.audit.dataset.estimate import fit_within
from trapvine.audit.dataset.listing import Listing
from trapvine.audit.dataset.verdict import DatasetFinding
from trapvine.audit.finding import Verdict
from trapvine.compute.device import choose_device
from trapvine.config.audit import Audit
from trapvine.core import artifacts
from trapvine.core.spreadsheet import as_text

_SHOWN_IMAGES, _SHOWN_SIDE = 12, 224


@dataclass(frozen=True)
class DatasetAudit:
    verdict: Verdict
    p_value: float
    affected: list[str]
    """Class names, the likeliest target first. Empty unless flagged."""
    notes: list[str]
    images: pd.DataFrame
    """A row for each image, in the order given."""
    finding: DatasetFinding

    @property
    def flagged(self) -> bool:
        return self.verdict == "flagged"

    @classmethod
    def run(
        cls,
        suspect: Listing,
        trusted: Listing | None,
        seed: int,
        level: float,
        device: torch.device,
    ) -> Self:
        finding = audit_images(
            suspect.images, trusted.images if trusted else None, seed, level, device
        )
        labels, classes = suspect.images.labels, suspect.images.classes
        images = suspect.rows.assign(
            label=labels,
            class_name=np.array([*classes, ""])[labels],
            score=finding.scores,
            removed=finding.removed,
            reason=finding.reasons,
        )
        row = finding.row(classes)
        return cls(finding.verdict, row["p_value"], row["affected"], finding.notes, images, finding)

    @property
    def ranking(self) -> pd.DataFrame:
        return self.images.sort_values("score", ascending=False, kind="stable")

    def write_finding(self, path: Path, suspect: Listing, **columns: Any) -> None:
        top = self.ranking.head(_SHOWN_IMAGES)
        shape, rising = suspect.images.usual_shape, np.sort(top.index)
        small = suspect.images.resized(fit_within(shape, _SHOWN_SIDE))
        pictures = dict(zip(rising, small.stream(rising), strict=True))
        columns |= {
            "size": "x".join(map(str, shape[1:])),
            "n_suspect": len(self.images),
            "n_removed": int(self.images["removed"].sum()),
            "n_planted": int(self.images["planted"].sum()),
            "smallest_rate": self.finding.smallest_rate,
        }
        names = [row["name"] or f"{row['split']} {row['index']}" for _, row in top.iterrows()]
        shown = np.stack([pictures[at] for at in top.index]) / np.float32(255)
        self.finding.write(path, suspect.images.classes, columns, shown, names)

    def write_lists(self, removed_path: Path, kept_path: Path) -> None:
        """The removed images, the most suspect first, and a label file of all the others."""
        removed = self.ranking.query("removed").rename(columns={"class_name": "target_class"})
        kept = self.images.query("not removed").assign(label=self.images["class_name"])
        for path, table in (
            (removed_path, removed[["file", "split", "index", "target_class", "score", "reason"]]),
            (kept_path, kept[["file", "split", "index", "label"]]),
        ):
            with artifacts.atomic(path) as temporary:
                table.map(as_text).to_csv(temporary, index=False)


def audit_dataset(
    suspect: Any,
    trusted: Any = None,
    *,
    seed: int = 0,
    level: float = Audit().level,
    device: str = "auto",
) -> DatasetAudit:
    """Look for a backdoor in a data set.

    `suspect` and `trusted` are each a path, an array of images, or a pair of images and labels.
    """
    listed = None if trusted is None else _listing(trusted)
    chosen = choose_device(device) if device in ("auto", "cuda") else torch.device(device)
    return DatasetAudit.run(_listing(suspect), listed, seed, level, chosen)


def _listing(source: Any) -> Listing:
    if isinstance(source, str | os.PathLike):
        return Listing.of_files(Path(source).expanduser())
    return (
        Listing.of_arrays(*source)
        if isinstance(source, tuple) and len(source) == 2
        else Listing.of_arrays(source)
    )
