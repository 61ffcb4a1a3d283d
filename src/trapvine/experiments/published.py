"""The figures that the two papers print."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

# VCAE (Chacón and Najafirad), Table I on MNIST: "entropy", and KL from the baseline.
LATENT = {
    "baseline": (0.4225, 0.0),
    "backdoor": (0.5370, 2.1449),
    "backdoor_clean": (0.4811, 2.5948),
}

# TMM, Table 1, in percent: the clean model's accuracy, the TMM model's, and its trigger accuracy.
ACCURACY = {
    "gtsrb": (97.56, 96.99, 99.70),
    "svhn": (96.23, 96.21, 99.75),
    "cifar10": (94.13, 94.01, 99.69),
    "tiny_imagenet": (58.73, 55.70, 99.09),
}

_COLUMNS = [
    *(
        (attack, mode)
        for attack in ("pgd", "fgsm", "cw", "pixle")
        for mode in ("untargeted", "targeted")
    ),
    ("deepfool", "untargeted"),
    ("autoattack", "untargeted"),
]
# TMM, Tables 2 and 4: detection in percent, for each of the columns above.
_DETECTION = {
    ("gtsrb", "tmm-o"): (100, 98.26, 100, 100, 99.91, 98.32, 98.21, 98.10, 99.99, 100),
    ("svhn", "tmm-o"): (100, 99.23, 100, 100, 99.97, 98.82, 99.76, 99.46, 99.46, 100),
    ("cifar10", "tmm-o"): (100, 98.87, 100, 100, 99.95, 94.21, 89.49, 98.24, 99.98, 100),
    ("tiny_imagenet", "tmm-o"): (99.86, 98.99, 100, 100, 99.83, 99.10, 88.91, 91.27, 97.29, 100),
    ("gtsrb", "tmm-l"): (100, 100, 100, 100, 100, 99.72, 63.30, 81.04, 99.95, 100),
    ("svhn", "tmm-l"): (100, 99.97, 100, 100, 100, 100, 89.13, 80.25, 99.13, 100),
    ("cifar10", "tmm-l"): (100, 100, 100, 100, 100, 99.98, 68.55, 81.54, 99.80, 100),
    ("tiny_imagenet", "tmm-l"): (100, 99.14, 100, 100, 99.78, 98.04, 75.43, 78.09, 96.26, 100),
    ("gtsrb", "tmm-la"): (100, 100, 100, 100, 100, 100, 99.44, 95.76, 99.98, 100),
    ("svhn", "tmm-la"): (100, 100, 100, 100, 100, 100, 99.62, 94.64, 99.84, 100),
    ("cifar10", "tmm-la"): (100, 100, 100, 100, 100, 100, 89.80, 98.70, 99.90, 100),
    ("tiny_imagenet", "tmm-la"): (100, 100, 100, 100, 100, 100, 88.17, 89.25, 99.03, 100),
    ("gtsrb", "mahalanobis"): (85.77, 84.74, 93.42, 94.07, 89.12, 89.30, 74.05, 74.59, 79.11, 86.82),
    ("svhn", "mahalanobis"): (89.75, 89.71, 96.86, 96.88, 90.38, 89.64, 83.67, 82.72, 83.17, 89.75),
    ("cifar10", "mahalanobis"): (88.17, 87.35, 94.15, 94.20, 85.93, 84.47, 86.28, 86.37, 81.53, 94.87),
    ("tiny_imagenet", "mahalanobis"): (83.41, 83.29, 94.69, 94.69, 81.24, 80.66, 71.83, 70.91, 78.26, 92.38),
    ("gtsrb", "lid"): (82.12, 82.14, 94.17, 93.73, 88.30, 88.18, 73.14, 73.22, 82.40, 80.32),
    ("svhn", "lid"): (85.22, 85.09, 98.23, 98.10, 94.11, 93.72, 92.39, 89.25, 88.19, 95.35),
    ("cifar10", "lid"): (87.38, 89.33, 90.71, 90.68, 84.53, 84.10, 82.50, 82.46, 84.42, 97.18),
    ("tiny_imagenet", "lid"): (78.48, 78.74, 92.13, 92.20, 72.33, 72.10, 70.54, 71.28, 60.98, 88.59),
    ("gtsrb", "trapdoor"): (97.32, 97.99, 96.99, 96.84, 95.18, 95.99, 88.53, 87.39, 92.08, 93.71),
    ("svhn", "trapdoor"): (96.17, 96.25, 98.23, 98.10, 94.1, 93.72, 92.39, 89.25, 88.19, 95.35),
    ("cifar10", "trapdoor"): (94.91, 98.52, 97.03, 98.47, 94.04, 92.17, 83.75, 84.09, 87.37, 98.43),
    ("tiny_imagenet", "trapdoor"): (94.08, 94.37, 95.73, 95.73, 90.16, 89.52, 79.20, 81.54, 90.39, 91.35),
}  # fmt: skip
# Table 3: the same baselines on the TMM model.
_ON_TRAP_MODEL = {
    ("cifar10", "mahalanobis"): (96.37, 96.35, 98.89, 98.95, 88.29, 89.20, 87.99, 87.99, 89.64, 96.68),
    ("cifar10", "lid"): (95.83, 95.88, 100, 100, 93.61, 93.62, 90.09, 88.97, 87.24, 100),
}  # fmt: skip


# Tables 2 and 4: false positives, for the data sets in the order of Table 1.
_FALSE_POSITIVES = {
    "tmm-o": (5.03, 5.12, 5.33, 5.09),
    "tmm-l": (0, 0, 0, 0),
    "tmm-la": (3.05, 2.70, 4.79, 4.78),
    "mahalanobis": (5, 5, 5, 5),
    "lid": (5, 5, 5, 5),
    "trapdoor": (5, 5, 5.1, 5.07),
}
# Section 4.4: TMM-O against untargeted transfer attacks on CIFAR-10, roughly.
TRANSFER_DETECTION = 91
# Table 5, whose false positives are those of CIFAR-10: the share flagged, and each model's excess
# error, after each of these changes.
_CHANGES = [("none", 0), ("brightness", 0.8), ("brightness", 0.6), ("blur", 0.3), ("blur", 0.6)]
_FLAGGED = {
    "tmm-o": (5.33, 5.33, 6.51, 5.06, 13.36),
    "tmm-l": (0, 0.04, 0.05, 1.06, 1.06),
    "tmm-la": (4.79, 5.04, 6.05, 5.04, 8.19),
    "mahalanobis": (5, 5.31, 17.92, 10.62, 19.38),
    "lid": (5, 6.48, 14.23, 8.42, 14.45),
    "trapdoor": (5, 5, 6.89, 5, 10.57),
}
_EXCESS_ERROR = {
    "trap": (0, 0.91, 2.49, 3.16, 6.85),
    "plain": (0, 0.84, 2.09, 4.25, 6.71),
    "trapdoor": (0, 1.87, 2.14, 4.03, 8.48),
}
# Table 6, for the data sets in the order of Table 1.
_ADAPTIVE = {
    "tmm-l": (100, 100, 100, 100),
    "tmm-o": (77.87, 96.58, 76.84, 98.72),
    "mahalanobis": (76.29, 81.67, 76.04, 77.38),
    "lid": (77.94, 85.73, 75.31, 74.29),
}

# The functions below take one of our rows, and give TMM's percentages for it, or NaN.
Row = Mapping[Any, Any]


def at_its_eps(eps: float) -> bool:
    return math.isnan(eps) or math.isclose(eps, 4 / 255)


def accuracy(row: Row) -> tuple[float, float]:
    """Clean and trigger accuracy."""
    clean, trapped, trigger = ACCURACY.get(row["dataset"], [math.nan] * 3)
    by_kind = {"plain": (clean, math.nan), "trap": (trapped, trigger)}
    return by_kind.get(row["kind"], (math.nan, math.nan))


def detection(row: Row) -> float:
    detector, column = _method(row), (row["attack"], row["mode"])
    if column[0] == "transfer":
        printed = (row["dataset"], detector, column[1]) == ("cifar10", "tmm-o", "untargeted")
        return TRANSFER_DETECTION if printed and at_its_eps(row["eps"]) else math.nan
    borrowed = row["kind"] == "trap" and not detector.startswith("tmm-")
    figures = (_ON_TRAP_MODEL if borrowed else _DETECTION).get((row["dataset"], detector))
    return figures[_COLUMNS.index(column)] if figures and at_its_eps(row["eps"]) else math.nan


def adaptive_detection(row: Row) -> float:
    return _by_dataset(_ADAPTIVE, row) if at_its_eps(row["eps"]) else math.nan


def false_positives(row: Row) -> float:
    return _by_dataset(_FALSE_POSITIVES, row)


def _by_dataset(table: Mapping[str, Sequence[float]], row: Row) -> float:
    figures = dict(zip(ACCURACY, table.get(_method(row), ()), strict=False))
    return figures.get(row["dataset"], math.nan)


def harmless(row: Row) -> tuple[float, float]:
    """The share flagged, and the model's excess error."""
    if row["dataset"] != "cifar10" or (change := (row["change"], row["amount"])) not in _CHANGES:
        return math.nan, math.nan
    column, flagged = _CHANGES.index(change), _FLAGGED.get(_method(row))
    errors = _EXCESS_ERROR.get(row["kind"])
    return flagged[column] if flagged else math.nan, errors[column] if errors else math.nan


def _method(row: Row) -> str:
    """`tmm-o-paper` and `lid-fgsm` are the paper's TMM-O and LID."""
    return row["detector"].removesuffix("-paper").removesuffix(f"-{row['fitted_on']}")
