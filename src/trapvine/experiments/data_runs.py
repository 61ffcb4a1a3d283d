"""Audit the cases of one suite, and measure each finding against what was planted."""

from typing import Any

import numpy as np
import pandas as pd

from trapvine.audit.dataset.audit import audit_dataset
from trapvine.audit.finding import DatasetFinding
from trapvine.config.audit import Audit
from trapvine.core.progress import log
from trapvine.data.dataset import Dataset
from trapvine.evaluation.detection import auroc
from trapvine.experiments.data_cases import Case, draw_case
from trapvine.experiments.data_retraining import retrain
from trapvine.experiments.data_suites import Variant

LEVEL = Audit().level
CLEAN_SHARE_REMOVED = 0.05


def run_suite(
    data: Dataset, variants: list[Variant], first_seed: int
) -> tuple[pd.DataFrame, dict[str, np.ndarray]]:
    """A row for each case; and, by `seed/name`, what other defences need of the flipped ones."""
    rows = []
    exhibits: dict[str, np.ndarray] = {}
    repeated = [variant for variant in variants for _ in range(variant.cases)]
    for seed, variant in enumerate(repeated, first_seed):
        case = draw_case(data, variant, seed)
        finding = audit_dataset(case.suspect, case.trusted, len(data.classes), seed)
        row = {
            "variant": variant.name,
            "poison_rate": variant.poison.rate if variant.poison else 0.0,
            "seed": seed,
            "p_value": finding.p_value,
            "flagged": finding.p_value <= LEVEL,
            **{f"p_{kind}": p_value for kind, p_value in finding.evidence.items()},
            **_recovery(case, finding),
        }
        if variant.flipped:
            removed = finding.suspects & (finding.p_value <= LEVEL)
            figures, arrays = retrain(data, case, removed, seed)
            row |= figures
            exhibits |= {f"{seed}/{name}": array for name, array in arrays.items()}
        log.info("%s", row)
        rows.append(row)
    return pd.DataFrame(rows), exhibits


def _recovery(case: Case, finding: DatasetFinding) -> dict[str, Any]:
    if not case.backdoor:
        return {}
    mask = np.zeros_like(finding.mask)
    mask[case.backdoor.window] = True
    commonest = np.bincount(case.suspect.labels[case.poisoned]).argmax()
    one_class = (case.suspect.labels[case.poisoned] == commonest).all()
    return {
        "auroc": auroc(finding.scores[~case.poisoned], finding.scores[case.poisoned]),
        "iou": (mask & finding.mask).sum() / (mask | finding.mask).sum(),
        "class_first": float(finding.affected[:1] == [commonest]) if one_class else np.nan,
        "poison_removed": finding.suspects[case.poisoned].mean(),
        "clean_removed": finding.suspects[~case.poisoned].mean(),
        "missed": missed_share(finding.scores, case.poisoned),
    }


def missed_share(scores: np.ndarray, poisoned: np.ndarray) -> float:
    """The share of the poison left once the top scores have cost 5% of the clean images.

    Images tied at the cut go in equal proportion, poisoned or not.
    """
    clean, bad = scores[~poisoned], scores[poisoned]
    cut = np.quantile(clean, 1 - CLEAN_SHARE_REMOVED, method="inverted_cdf")
    tied_share = (CLEAN_SHARE_REMOVED - (clean > cut).mean()) / (clean == cut).mean()
    return float((bad < cut).mean() + (1 - tied_share) * (bad == cut).mean())
