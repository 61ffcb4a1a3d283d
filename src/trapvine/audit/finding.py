"""What both forms of the audit return."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Finding:
    p_value: float
    # Each kind of evidence, and the p-value that it gives alone.
    evidence: dict[str, float]
    # The best candidate, flagged or not: a picture (CHW, in [0, 1]) and its pixels (HW, bool).
    trigger: np.ndarray
    mask: np.ndarray
    # How strongly each class is affected, in the order of the class numbers.
    class_scores: np.ndarray
    # The classes to name if the case is flagged, the most affected first.
    affected: list[int]


@dataclass(frozen=True)
class DatasetFinding(Finding):
    # One for each suspect image; higher is more suspect.
    scores: np.ndarray
    # The images to drop if the case is flagged (bool).
    suspects: np.ndarray
