"""What every audit returns, and how it is stored."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import numpy as np

from trapvine.core import artifacts

Verdict = Literal["flagged", "clear", "inconclusive"]


@dataclass(frozen=True, kw_only=True)
class Finding:
    verdict: Verdict
    # NaN where there is no test with a known null.
    p_value: float
    # The best candidate, flagged or not: a picture (CHW, in [0, 1]) and its pixels (HW, bool).
    trigger: np.ndarray
    mask: np.ndarray
    # How strongly each class is affected, in the order of the class numbers.
    class_scores: np.ndarray
    # The classes to name if the case is flagged, the likeliest target first.
    affected: list[int]
    # Each kind of evidence that has a p-value of its own.
    evidence: dict[str, float] = field(default_factory=dict)
    # Short sentences for the user.
    notes: list[str] = field(default_factory=list)

    def row(self, classes: Sequence[str]) -> dict[str, Any]:
        """The columns that every case has in the audit table."""
        flagged = self.verdict == "flagged"
        return {
            "verdict": self.verdict,
            "flagged": flagged,
            "p_value": float(self.p_value),
            "affected": [classes[number] for number in self.affected] if flagged else [],
            "notes": self.notes,
            **{f"p_{name}": float(p_value) for name, p_value in self.evidence.items()},
        }

    def write(
        self,
        path: Path,
        classes: Sequence[str],
        columns: Mapping[str, Any],
        top_images: np.ndarray | None = None,
        top_names: Sequence[str] = (),
    ) -> None:
        """`columns` joins the case's row of the audit table."""
        arrays = {"trigger": self.trigger, "mask": self.mask, "class_scores": self.class_scores}
        if top_images is not None:
            arrays["top_images"] = top_images
        row = {**columns, **self.row(classes)}
        artifacts.write_arrays(path, arrays, finding=row, classes=classes, top_names=top_names)
