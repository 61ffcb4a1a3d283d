"""Audit a trial's suspect set, and measure the finding against what was planted."""

import numpy as np

from trapvine.audit.dataset.audit import audit_images
from trapvine.audit.dataset.images import ImageSet
from trapvine.config.audit import Audit
from trapvine.core import artifacts
from trapvine.experiments.data_scores import missed
from trapvine.experiments.data_sets import draw_sets
from trapvine.experiments.data_suites import DataTrial
from trapvine.experiments.harness import Row, StageContext, timed


def audit(trial: DataTrial, context: StageContext) -> Row:
    sets = draw_sets(trial, context.data)
    suspect = ImageSet.of_arrays(*sets.suspect, sets.classes)
    images, labels = (part[: trial.trusted] for part in sets.trusted)
    trusted = ImageSet.of_arrays(images, labels, sets.classes) if trial.trusted else None
    finding, cost = timed(
        lambda: audit_images(suspect, trusted, trial.seed, Audit().level, context.device)
    )
    removed, scores, planted = finding.removed, finding.scores, sets.planted
    poisoned = planted.poisoned if planted else np.zeros_like(removed)
    covers = planted.covers if planted else poisoned
    artifacts.write_arrays(
        context.folder / "images.safetensors",
        {"removed": removed, "scores": scores, "poisoned": poisoned, "covers": covers},
    )
    row = {
        # Without the time that drawing the sets took.
        **{f"audit_{name}": value for name, value in cost.items()},
        "images": len(removed),
        "trusted": len(labels),
        "verdict": finding.verdict,
        "p_value": finding.p_value,
        "affected": list(finding.affected),
        "clean_removed": removed[~(poisoned | covers)].mean(),
    }
    if not planted:
        return row
    target = planted.settings.attacked_class
    return row | {
        "poison": planted.settings.model_dump_json(exclude_defaults=True),
        "poisoned": poisoned.sum(),
        # All-to-all has no one target.
        "right_class": target is None or list(finding.affected[:1]) == [target],
        "poison_removed": removed[poisoned].mean(),
        "others_removed": removed[~poisoned].mean(),
        **missed("audit", [scores], planted),
    }
