"""Set a detector's thresholds to one false-positive rate, and hold each class near that rate."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from trapvine.core.errors import TrapvineError
from trapvine.core.progress import log
from trapvine.data.dataset import Dataset
from trapvine.detectors.detector import Detector

# A class may be flagged at up to twice the rate. One that is above it is brought down further
# than that, to leave room for sampling error.
_CLASS_LIMIT, _CLASS_TARGET = 2, 1.5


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
    classes = len(detector.model.classes)
    outcomes = Outcomes(data.labels[rows], judged["prediction"].numpy(), classes, flagged)
    for name, by_class in joint_thresholds(margins, outcomes, fpr).items():
        # A threshold that was set already can only get stricter.
        by_class = np.minimum(by_class, detector.thresholds.get(name, np.inf))
        detector.thresholds[name] = float(by_class.min())
        if np.ptp(by_class) > 0:
            detector.class_thresholds[name] = torch.tensor(
                by_class, dtype=torch.float32, device=detector.model.device
            )
        flagged = flagged | (margins[name] > by_class[outcomes.real_predictions])
    detector.calibration_rate = (int(flagged.sum()) + len(detector.thresholds)) / (len(rows) + 1)


@dataclass(frozen=True)
class Outcomes:
    """What is known of the calibration images before the open thresholds are set."""

    labels: np.ndarray
    predictions: np.ndarray
    classes: int
    # By the fixed thresholds. That includes every image in the trap class.
    flagged: np.ndarray

    @property
    def real_predictions(self) -> np.ndarray:
        """An image in the trap class is flagged whatever threshold it gets."""
        return np.where(self.predictions < self.classes, self.predictions, self.labels)


def joint_thresholds(
    signals: dict[str, np.ndarray], outcomes: Outcomes, fpr: float
) -> dict[str, np.ndarray]:
    """Each signal's threshold for each predicted class.

    At level k, each signal flags its k highest images. The level is the highest that keeps all
    images within `fpr`, but for the lower levels of `_class_levels`. A new clean image takes any
    rank among the n + 1 with equal chance, so each threshold that is read off the data costs up
    to one image more than it flags here. The budget leaves room for that.
    """
    if not signals:
        return {}
    count, predictions = len(outcomes.labels), outcomes.real_predictions
    _require_enough(count, len(signals), fpr)
    budget = math.floor(fpr * (count + 1)) - len(signals)
    values = np.stack(list(signals.values())).astype(float)
    descending = -np.sort(-values, axis=1)
    # By signal and level. Halfway between two images, so that rounding in a batch moves neither.
    thresholds = (descending + np.column_stack([descending[:, 0], descending[:, :-1]])) / 2
    first_levels = np.min(
        [
            np.searchsorted(-row, -value, "right")
            for row, value in zip(thresholds, values, strict=True)
        ],
        0,
    )
    first_levels[outcomes.flagged] = 0
    for level in range(min(_CLASS_LIMIT * budget, count - 1), -1, -1):
        levels, relieved = _class_levels(first_levels, level, outcomes, fpr)
        if (first_levels <= levels[predictions]).sum() + relieved <= budget:
            break
    return dict(zip(signals, thresholds[:, levels], strict=True))


def _class_levels(
    first_levels: np.ndarray, level: int, outcomes: Outcomes, fpr: float
) -> tuple[np.ndarray, int]:
    """The level for each predicted class, and the number of true classes that needed a lower one.

    Only the predicted class is known at run time. So a true class that `level` flags too often
    lowers its own level, and that of each class that its flagged images are mistaken for.
    """
    labels, classes = outcomes.labels, outcomes.classes
    sizes, flagged = np.bincount(labels, minlength=classes), first_levels <= level
    allowed = np.floor(_CLASS_LIMIT * fpr * (sizes + 1)) - 1
    # Below 0, the class is too small for any threshold to promise the limit.
    over = (allowed >= 0) & (np.bincount(labels[flagged], minlength=classes) > allowed)
    levels = np.full(classes, level)
    for label in np.flatnonzero(over):
        own = flagged & (labels == label)
        kept = max(math.floor(_CLASS_TARGET * fpr * (sizes[label] + 1)) - 1, 0)
        lowered = [label, *outcomes.real_predictions[own]]
        highest = max(np.sort(first_levels[own])[kept] - 1, 0)
        levels[lowered] = np.minimum(levels[lowered], highest)
    return levels, int(over.sum())


def _require_enough(count: int, filters: int, fpr: float) -> None:
    needed = math.ceil(filters / fpr)
    if count < needed:
        raise TrapvineError(
            f"{count} calibration images are too few for {fpr:.1%} false positives: that takes at "
            f"least {needed}. Add images, or raise the data set's calibration share or tmm.fpr."
        )
