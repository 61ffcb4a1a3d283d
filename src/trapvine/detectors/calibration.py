"""Set a detector's thresholds together, to one false-positive rate."""

import math

import numpy as np
import torch

from trapvine.core.errors import TrapvineError
from trapvine.core.progress import log
from trapvine.data.dataset import Dataset
from trapvine.detectors.detector import Detector


def calibrate(detector: Detector, data: Dataset, fpr: float, seed: int) -> None:
    """Fit the detector, then fill in its open thresholds from the calibration split."""
    rows = data.split("calibration")
    _require_enough(len(rows), 1, fpr)
    torch.manual_seed(seed)
    detector.fit(data, seed)
    judged = detector.judge_rows(data, rows)
    margins = {
        name.removeprefix("margin_"): margin.numpy()
        for name, margin in judged.items()
        if name.startswith("margin_")
    }
    flagged = np.zeros(len(rows), bool)
    for name in detector.thresholds:
        flagged |= margins[name] > 0
        if name != "trap" or not detector.calibrates_trap:
            del margins[name]
    if flagged.mean() > fpr:
        log.warning(
            "%s flags %.1f%% of the calibration images by its fixed thresholds alone. "
            "If they fall into the trap, train for longer or raise the faintest trap.opacity.",
            detector.name,
            100 * flagged.mean(),
        )
    for name, threshold in joint_thresholds(margins, flagged, fpr).items():
        # A threshold that was set already can only get stricter.
        detector.thresholds[name] = min(threshold, detector.thresholds.get(name, threshold))
        flagged |= margins[name] > threshold
    detector.calibration_rate = (int(flagged.sum()) + len(detector.thresholds)) / (len(rows) + 1)


def joint_thresholds(
    signals: dict[str, np.ndarray], already_flagged: np.ndarray, fpr: float
) -> dict[str, float]:
    """Let each signal flag its k highest images, for the largest k that keeps all within `fpr`.

    A new clean image takes any rank among the n + 1 with equal chance, so each threshold costs
    up to one image more than it flags here. The budget leaves room for that.
    """
    if not signals:
        return {}
    count = len(already_flagged)
    _require_enough(count, len(signals), fpr)
    budget = math.floor(fpr * (count + 1)) - len(signals)
    values = np.stack(list(signals.values())).astype(float)
    descending = -np.sort(-values, axis=1)
    for rank in range(budget, -1, -1):
        # Halfway between two images, so that rounding in another batch moves neither.
        thresholds = (descending[:, max(rank - 1, 0)] + descending[:, rank]) / 2
        if (already_flagged | (values > thresholds[:, None]).any(0)).sum() <= budget:
            break
    return dict(zip(signals, thresholds.tolist(), strict=True))


def _require_enough(count: int, filters: int, fpr: float) -> None:
    needed = math.ceil(filters / fpr)
    if count < needed:
        raise TrapvineError(
            f"{count} calibration images are too few for {fpr:.1%} false positives: that takes at "
            f"least {needed}. Add images, or raise the data set's calibration share or tmm.fpr."
        )
