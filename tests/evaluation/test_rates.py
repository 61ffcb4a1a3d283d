import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest, mannwhitneyu

from trapvine.evaluation.detection import auroc, detection_rows
from trapvine.evaluation.rates import rate

TRAP = 3
SUBJECT = {"dataset": "d", "model": "m", "seed": 0, "detector": "x"}
# Every label is 0. Images 0 to 3 are correct and unflagged; 4 is flagged; 5 is wrong; 6 is trapped.
CLEAN = pd.DataFrame(
    {
        "row": range(7),
        "label": 0,
        "prediction": [0, 0, 0, 0, 0, 1, TRAP],
        "score": [-1, -1, -1, -1, 1, -1, 1],
    }
).assign(flagged=lambda table: table["score"] > 0, **SUBJECT)


def cell(attack, mode, predictions, flagged, eps=0.1, linf=0.1):
    table = pd.DataFrame(
        {"row": range(7), "prediction": predictions, "flagged": np.array(flagged, bool)}
    )
    return table.assign(
        **SUBJECT,
        attack=attack,
        mode=mode,
        eps=eps,
        threat_model="offline",
        target=2,
        trapped=table["prediction"] == TRAP,
        score=np.where(table["flagged"], 1.0, -1.0),
        linf=linf,
        l2=1.0,
        queries=1,
    )


def rows_of(*cells):
    return pd.DataFrame(detection_rows(CLEAN, pd.concat(cells), [0.1])[0]).set_index("attack")


@pytest.mark.parametrize(("hits", "count"), [(0, 10), (3, 10), (256, 256), (49, 1000)])
def test_intervals_are_wilsons(hits, count):
    interval = binomtest(hits, count).proportion_ci(method="wilson")
    assert list(rate("r", hits, count).values()) == pytest.approx([hits / count, *interval])


def test_auroc_is_the_mann_whitney_statistic():
    rng = np.random.default_rng(0)
    clean, attacked = rng.integers(0, 9, 80), rng.integers(3, 12, 50)
    assert auroc(clean, attacked) == pytest.approx(mannwhitneyu(attacked, clean).statistic / 4000)


def test_the_rates_follow_their_definitions():
    row = rows_of(cell("a", "untargeted", [0, 1, 1, TRAP, 1, 1, TRAP], [0, 0, 1, 1, 0, 0, 1])).loc[
        "a"
    ]
    assert row["fpr"] == 2 / 7
    assert (row["n"], row["n_changed"], row["n_eligible"]) == (7, 5, 4)
    assert row["detection_rate"] == 3 / 5
    assert row["undetected_rate"] == 1 / 4


def test_an_attack_that_changes_nothing_has_no_detection_rate():
    row = rows_of(cell("a", "untargeted", [0, 0, 0, 0, 0, 1, TRAP], [0] * 6 + [1]).head(6)).loc["a"]
    assert np.isnan(row["detection_rate"])
    assert row["undetected_rate"] == 0


def test_the_worst_case_is_the_union_inside_the_ball():
    rows = rows_of(
        cell("a", "untargeted", [1, 0, 0, 0, 1, 1, 1], [0] * 7),
        cell("b", "targeted", [2, 1, 0, 0, 0, 0, 0], [0] * 7),
        cell(
            "far", "untargeted", [1] * 7, [0] * 7, eps=np.nan, linf=[0.5, 0.5, 0.05, 0.5, 0, 0, 0]
        ),
    )
    assert rows["undetected_rate"].to_dict() == {"a": 0.25, "b": 0.25, "far": 1, "worst_case": 0.75}
    # Of seven images, three are wrong or flagged before any attack.
    robust = {"a": 3 / 7, "b": 2 / 7, "far": 0, "worst_case": 1 / 7}
    assert rows["robust_accuracy"].to_dict() == robust


def test_a_random_detectors_draws_are_averaged_before_the_union():
    draws = [cell("a", "untargeted", [wrong, 0, 0, 0, 0, 0, 0], [0] * 7) for wrong in (0, 1, 2, 0)]
    luckier = [cell("b", "untargeted", [1] * 7, [flag, 1, 1, 1, 1, 1, 1]) for flag in (0, 0, 0, 1)]
    rows = rows_of(*draws, *luckier)
    assert rows["undetected_rate"].to_dict() == {
        "a": 0.5 / 4,
        "b": 0.75 / 4,
        "worst_case": 0.75 / 4,
    }
    assert (rows["n"] == 7).all()


def test_what_a_sweep_finds_inside_the_ball_counts_in_the_worst_case():
    found = pd.DataFrame({"row": [0, 1, 2], "eps": [0.05, 0.1, 0.2], "lost": 1.0})
    ours = found.assign(**SUBJECT, threat_model="offline")
    sweeps = [ours.assign(detector="other", row=3), ours]
    rows = detection_rows(CLEAN, cell("a", "untargeted", [0] * 7, [0] * 7), [0.1], sweeps)[0]
    assert [row["undetected_rate"] for row in rows] == [0, 0.5]
