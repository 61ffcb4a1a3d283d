"""The figures that the two papers print."""

import math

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
}  # fmt: skip
# Table 3: the same baselines on the TMM model.
_ON_TRAP_MODEL = {
    ("cifar10", "mahalanobis"): (96.37, 96.35, 98.89, 98.95, 88.29, 89.20, 87.99, 87.99, 89.64, 96.68),
    ("cifar10", "lid"): (95.83, 95.88, 100, 100, 93.61, 93.62, 90.09, 88.97, 87.24, 100),
}  # fmt: skip


def published_detection(
    dataset: str,
    detector: str,
    has_trap: bool,
    attack: str,
    mode: str,
    eps: float,
    threat_model: str,
) -> float:
    """The paper's detection rate for a cell, as a fraction, or NaN if it has none."""
    detector = detector.removesuffix("-paper")
    source = _ON_TRAP_MODEL if has_trap and not detector.startswith("tmm-") else _DETECTION
    same_threat = (threat_model == "live") == (detector in ("tmm-l", "tmm-la"))
    same_eps = math.isnan(eps) or math.isclose(eps, 4 / 255)
    if (dataset, detector) in source and (attack, mode) in _COLUMNS and same_threat and same_eps:
        return source[dataset, detector][_COLUMNS.index((attack, mode))] / 100
    return math.nan
