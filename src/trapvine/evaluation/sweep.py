"""Attack a few images at several budgets and efforts, to draw a curve and to test the attacks."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch

from trapvine.attacks.runner import Runner, attack_order
from trapvine.config.cells import Cell
from trapvine.config.entries import AttackEntry
from trapvine.config.tmm import Checks
from trapvine.core.progress import progress
from trapvine.data.dataset import Dataset
from trapvine.detectors.detector import Detector
from trapvine.detectors.monitored import QueryDistances
from trapvine.evaluation.checks import BLIND, DOUBLED, USUAL
from trapvine.evaluation.detection import has_evaded, is_eligible
from trapvine.evaluation.scores import judged_frame, score_attack

Suite = Mapping[str, AttackEntry]


def sweep(
    detector: Detector,
    data: Dataset,
    subject: Mapping[str, Any],
    suite: Suite,
    blind: AttackEntry,
    eps: float,
    settings: Checks,
) -> pd.DataFrame:
    """Whether each eligible image is `lost`, for each `effort`, `eps` and `threat_model`."""
    rows, targets = (each[: settings.images] for each in attack_order(data, subject["seed"]))
    torch.manual_seed(0)  # for a random detector
    clean = judged_frame(detector, detector.judge_rows(data, rows))
    eligible = is_eligible(clean, data.labels[rows]).to_numpy()
    bench = _Bench(detector, data, subject, rows[eligible], targets[eligible])
    # Every budget starts afresh: carrying successes over would make the curve rise by itself.
    budgets = sorted({eps, 1.0, *(min(scale * eps, 1.0) for scale in settings.scales)})
    found = {
        (USUAL, budgets[number]): bench.losses(suite, budgets[number])
        for number in progress("budgets", len(budgets))
    }
    doubled = {name: _doubled(entry) for name, entry in suite.items()}
    found[DOUBLED, eps] = bench.losses(doubled, eps, found[USUAL, eps])
    # Where every image is lost already, thousands of queries could show nothing.
    if (found[USUAL, eps]["offline"] < 1).any():
        found[BLIND, eps] = bench.losses({"query": blind}, eps)
    return pd.concat(
        lost.reset_index()
        .melt("row", var_name="threat_model", value_name="lost")
        .assign(**subject, detector=detector.name, effort=effort, eps=budget)
        for (effort, budget), lost in found.items()
    )


def _doubled(entry: AttackEntry) -> AttackEntry:
    """Twice the `steps` or, if it calls them something else, twice every whole number."""
    whole = {name: 2 * value for name, value in entry.options.items() if type(value) is int}
    changes = {"steps": whole["steps"]} if "steps" in whole else whole
    return entry.model_copy(update={"options": entry.options | changes})


@dataclass(frozen=True)
class _Bench:
    detector: Detector
    data: Dataset
    subject: Mapping[str, Any]
    rows: np.ndarray
    targets: np.ndarray

    def losses(self, suite: Suite, eps: float, before: pd.DataFrame | None = None) -> pd.DataFrame:
        """Images by threat models. Each attack gets the images that those before it left."""
        threats = ["offline", "live"] if self.detector.live else ["offline"]
        lost = pd.DataFrame(0.0, pd.Index(self.rows, name="row"), threats)
        lost = lost if before is None else before.copy()
        for name, entry in suite.items():
            if not (left := (lost < 1).any(axis=1).to_numpy()).any():
                break
            cell = Cell(**self.subject, attack=name, mode=entry.modes[0], eps=eps)
            runner = Runner(
                cell, entry, self.detector.model, self.detector, recorders=[QueryDistances]
            )
            attacked = runner.attack(self.data, self.rows[left], self.targets[left])
            for threat, scores in score_attack([self.detector], attacked).groupby("threat_model"):
                won = has_evaded(scores, self.data.labels[scores["row"]]).to_numpy()
                share = won.reshape(-1, left.sum()).mean(0)  # over a random detector's draws
                lost.loc[left, threat] = np.maximum(lost.loc[left, threat], share)
        return lost
