import numpy as np
import pandas as pd
import pytest

from trapvine.config.poison import Poison
from trapvine.data.dataset import Dataset
from trapvine.experiments.data_cases import draw_case
from trapvine.experiments.data_runs import missed_share, run_suite
from trapvine.experiments.data_suites import DATASETS, Variant, suites
from trapvine.experiments.data_summary import summarise


@pytest.fixture(scope="module")
def data():
    """Four classes of different brightness. The first two pixels give an image's group."""
    positions = np.arange(3000)
    groups, labels = positions // 5, positions // 5 % 4
    images = np.random.default_rng(0).integers(40, size=(3000, 1, 8, 8))
    images += 50 * labels[:, None, None, None]
    images[:, 0, 0, :2] = np.column_stack(np.divmod(groups, 30))
    split = np.where(positions < 2800, "train", "test")
    rows = pd.DataFrame({"label": labels, "group": groups, "split": split, "source_split": split})
    return Dataset(images.astype(np.uint8), rows, list("abcd"), "")


def groups_of(sample):
    return set(sample.images[:, 0, 0, :2] @ [30, 1])


def test_no_group_is_in_both_sets_and_none_is_from_the_test_split(data):
    case = draw_case(data, Variant("", 1, None, None, 203), 0)
    assert len(case.trusted.labels) == 203
    assert groups_of(case.suspect) ^ groups_of(case.trusted) == set(range(560))


def test_a_shifted_case_has_another_class_balance(data):
    case = draw_case(data, Variant("", 1, None, 500, 500, "shifted"), 0)
    counts = [np.bincount(part.labels, minlength=4) for part in (case.suspect, case.trusted)]
    assert np.abs(counts[0] - counts[1]).sum() > 250


def test_a_flipped_case_changes_exactly_its_victims(data):
    clean = draw_case(data, Variant("", 1, None, 500, 200), 0).suspect
    case = draw_case(data, Variant("", 1, Poison(rate=0.1), 500, 200, flipped=True), 0)
    changed = (case.suspect.images != clean.images).any(axis=(1, 2, 3))
    np.testing.assert_array_equal(changed, case.poisoned)
    np.testing.assert_array_equal(case.suspect.labels != clean.labels, case.poisoned)
    assert set(case.suspect.labels[case.poisoned]) == {case.target}


def test_there_are_a_hundred_clean_cases():
    assert sum(variant.cases for name in DATASETS for variant in suites(name)["clean"]) == 100


@pytest.mark.parametrize(
    ("clean", "poison", "missed"),
    [
        (np.arange(100), [94.5, 200, 93.5, 0], 0.5),
        (np.zeros(100), [0, 0], 0.95),
        (np.arange(100) < 20, [1, 1], 0.75),
    ],
)
def test_missed_share_spends_five_percent_of_the_clean_images(clean, poison, missed):
    scores = np.concatenate([clean, poison]).astype(float)
    assert missed_share(scores, np.arange(len(scores)) >= 100) == pytest.approx(missed)


def test_cleaning_ends_a_working_backdoor(data):
    poison = Poison(rate=0.2, pattern="checkerboard")
    cases, exhibits = run_suite(data, [Variant("patch", 1, poison, 1000, 300, flipped=True)], 0)
    assert exhibits["0/poisoned"].shape == exhibits["0/features"].shape[:1] == (1000,)
    (row,) = summarise(cases.assign(suite="flipped", dataset="mine")).to_dict("records")
    assert (row["flagged"], row["poison_removed"], row["alone_stamp"]) == (1, 1, 1)
    assert row["success_before"] > 0.9 > 0.5 > row["success_after"]
