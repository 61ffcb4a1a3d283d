import numpy as np
import pandas as pd
import pytest

from trapvine.evaluation.clean import against_guessing, false_positives


def test_a_rare_class_is_not_hidden_by_the_overall_rate():
    flagged = np.r_[np.arange(380) < 9, np.arange(20) < 7]
    row = false_positives(pd.DataFrame({"label": [0] * 380 + [3] * 20, "flagged": flagged}))
    assert (row["fpr"], row["n_clean"]) == (0.04, 400)
    assert (row["worst_class"], row["worst_class_fpr"], row["n_worst_class"]) == (3, 0.35, 20)


@pytest.mark.parametrize(
    ("common_right", "rare_right", "beats"),
    [(180, 0, False), (180, 1, False), (150, 20, False), (178, 12, True), (180, 20, True)],
)
def test_a_classifier_must_beat_the_largest_class(common_right, rare_right, beats):
    predictions = np.r_[np.arange(180) >= common_right, np.arange(20) < rare_right].astype(int)
    clean = pd.DataFrame({"label": [0] * 180 + [1] * 20, "prediction": predictions})
    assert against_guessing(clean) == {"guessing_accuracy": 0.9, "beats_guessing": beats}


def test_random_answers_seldom_pass_for_skill():
    rng, labels = np.random.default_rng(0), np.arange(200) % 10
    trials = (
        pd.DataFrame({"label": labels, "prediction": rng.integers(10, size=200)})
        for _ in range(200)
    )
    assert np.mean([against_guessing(clean)["beats_guessing"] for clean in trials]) < 0.08
