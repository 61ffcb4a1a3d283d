import numpy as np
import pandas as pd
import torch
from attack_support import classifier
from torch import nn

from trapvine.config.registry import ATTACKS, DETECTORS
from trapvine.config.tmm import Checks
from trapvine.data.dataset import Dataset
from trapvine.detectors.detector import make_detector
from trapvine.evaluation.checks import check_rows, curve_rows
from trapvine.evaluation.sweep import sweep
from trapvine.report.checks import failed_checks

SUBJECT = {"dataset": "d", "model": "m", "seed": 0}
EPS = 0.02


class Brightness(nn.Module):
    """Class 1 above a mean of 0.5, so an image's distance from the boundary is known."""

    def __init__(self, hides_gradients):
        super().__init__()
        self.scale, self.hides_gradients = (
            nn.Parameter(torch.tensor([-50.0, 50.0])),
            hides_gradients,
        )

    def forward(self, images):
        seen = (255 * images).round() / 255 if self.hides_gradients else images
        return (seen.mean((1, 2, 3)) - 0.5)[:, None] * self.scale


def swept(hides_gradients=False, attack="selective", eps=EPS, **options):
    levels = np.arange(128, 168, dtype=np.uint8)
    images = np.tile(levels[:, None, None, None], (1, 1, 4, 4))
    data = Dataset(images, pd.DataFrame({"label": [1] * 40, "split": "test"}), [*"ab"], "")
    model = classifier(Brightness(hides_gradients), (1, 4, 4), 2)
    entry = ATTACKS[attack]
    suite = {attack: entry.model_copy(update={"options": entry.options | options})}
    detector = make_detector("none", DETECTORS["none"], model)
    return sweep(detector, data, SUBJECT, suite, ATTACKS["query"], eps, Checks()), levels / 255


def failures(table):
    return {row["check"] for row in check_rows(table) if not row["passed"]}


def test_the_curve_is_the_share_within_each_budget_of_the_boundary():
    table, brightness = swept()
    curve = {row["eps"]: row["undetected_rate"] for row in curve_rows(table)}
    assert curve == {eps: (brightness - 0.5 < eps).mean() for eps in (0.01, 0.02, 0.04, 0.08, 1)}
    assert not failures(table)


def test_hidden_gradients_fail_the_checks_and_the_report_says_so():
    table, _ = swept(hides_gradients=True)
    assert failures(table) == {"complete_at_eps_1", "gradients_help"}
    (line,) = failed_checks(pd.DataFrame(check_rows(table)))
    assert "FAILED CHECK" in line
    assert "success at eps 1 is only 0.0%; the query attack is 12.5 points ahead" in line


def test_margin_sees_through_an_undefended_models_rounding():
    table, brightness = swept(hides_gradients=True, attack="margin")
    curve = {row["eps"]: row["undetected_rate"] for row in curve_rows(table)}
    # Rounding completes the last half of a grey level.
    assert curve == {eps: (brightness - round(255 * eps) / 255 < 0.5).mean() for eps in curve}
    assert not failures(table)


def test_no_query_is_spent_where_every_image_is_lost():
    table, _ = swept(eps=0.2)
    assert set(table["effort"]) == {"usual", "doubled"}
    assert not failures(table)


def test_too_few_steps_fail_a_check():
    assert "enough_steps" in failures(swept(steps=3)[0])


def test_success_that_falls_with_eps_fails_a_check():
    table, _ = swept()
    table.loc[table["eps"] == 0.08, "lost"] = 0
    assert failures(table) == {"grows_with_eps"}
