import numpy as np
import pytest

from trapvine import TrapvineError
from trapvine.models.class_order import match_classes, require_better_than_chance


@pytest.mark.parametrize(("classes", "count"), [(2, 64), (10, 64), (10, 256), (200, 256)])
def test_guessing_is_refused_and_a_modest_model_is_not(classes, count):
    rng, names = np.random.default_rng(0), [*map(str, range(classes))]

    def refusals(skill):
        refused = 0
        for labels, guesses in rng.integers(classes, size=(50, 2, count)):
            predictions = np.where(rng.random(count) < skill, labels, guesses)
            try:
                require_better_than_chance("It", predictions, labels, names, "")
            except TrapvineError:
                refused += 1
        return refused

    assert refusals(0) >= 47
    assert refusals(0.6 if classes == 2 else 0.35) <= 1


def test_chance_depends_on_the_models_classes_and_on_its_favourite():
    labels, names = np.arange(100) % 2, [*map(str, range(1000))]
    require_better_than_chance(
        "It", np.where(np.arange(100) < 40, labels, np.arange(100)), labels, names, ""
    )
    with pytest.raises(TrapvineError, match="near chance"):
        require_better_than_chance("It", 0 * labels, (np.arange(100) > 90).astype(int), names, "")


def test_one_image_is_judged_too():
    require_better_than_chance("It", np.array([1]), np.array([1]), "ab", "")
    with pytest.raises(TrapvineError, match="near chance"):
        require_better_than_chance("It", np.array([0]), np.array([1]), "ab", "")


@pytest.mark.parametrize(
    ("names", "outputs", "classes", "expected"),
    [
        (["Sea lion", "cat, tabby", "dog"], 3, ["dog", "sea_lion"], [2, 0]),
        (["truck", "automobile", "bird"], 3, ["bird", "car", "truck"], [2, 1, 0]),
        (None, 1000, ["goldfish", "tench"], [1, 0]),
        (None, 43, ["3", "14"], [3, 14]),
        (None, 2, ["1", "2"], [0, 1]),
        (["a, crane", "b, crane", "c"], 3, ["crane", "c"], None),
    ],
)
def test_classes_are_matched(names, outputs, classes, expected):
    assert (match_classes(names, outputs, classes) or [None])[0] == expected
