import numpy as np
import pytest
import torch

from trapvine import TrapvineError
from trapvine.backdoors.backdoor import TRIGGERS, Backdoor
from trapvine.backdoors.plant import plant, write_poisoned
from trapvine.backdoors.stamp import checkerboard, stamp
from trapvine.config.poison import FAMILIES, Poison
from trapvine.data.dataset import Dataset


def test_stamp_is_equation_one():
    torch.manual_seed(0)
    images, pattern, opacity = torch.rand(5, 3, 9, 11), torch.rand(3, 2, 4), torch.rand(5)
    tops, lefts = torch.tensor([0, 7, 3, 3, 1]), torch.tensor([7, 0, 2, 5, 1])
    stamped = stamp(images, pattern, opacity, tops, lefts)
    for image, result, tau, top, left in zip(images, stamped, opacity, tops, lefts, strict=True):
        keep, placed = torch.ones_like(image), torch.zeros_like(image)
        keep[:, top : top + 2, left : left + 4] = 0
        placed[:, top : top + 2, left : left + 4] = pattern
        expected = image * keep + ((1 - tau) * image + tau * placed) * (1 - keep)
        torch.testing.assert_close(result, expected)


def test_checkerboards():
    assert checkerboard(1, 2).tolist() == [[[1, 0], [0, 1]]]
    assert checkerboard(3, 2)[:, 0].T.tolist() == [[1, 0, 0], [0, 1, 0]]


def test_the_papers_trigger_covers_rows_and_columns_23_to_26():
    expected = np.zeros((1, 1, 28, 28), np.uint8)
    stamped = Backdoor.draw(Poison(), (1, 28, 28), 0).apply(expected)
    expected[..., 23:27, 23:27] = 255
    assert (stamped == expected).all()


def test_a_sinusoid_has_its_stripes():
    grey = np.full((1, 3, 8, 32), 128, np.uint8)
    row = Backdoor.draw(Poison(trigger="sinusoidal", stripes=5), (3, 8, 32), 0).apply(grey)[0, 0, 0]
    assert np.abs(np.fft.rfft(row))[1:].argmax() + 1 == 5


@pytest.mark.parametrize(
    "settings", [{"classes": [3], "rate": 0.5}, {"trigger": "blended", "rate": 0.1, "relabel": 0}]
)
def test_only_the_chosen_training_images_change(digits, tmp_path, settings):
    write_poisoned(digits, Poison(**settings), 0, tmp_path / "poisoned")
    poisoned = Dataset.open(tmp_path / "poisoned")
    changed = (poisoned.images != digits.images).any((1, 2, 3))
    assert (changed == poisoned.rows["poisoned"]).all()
    allowed = digits.labels == 3 if "classes" in settings else digits.labels != 0
    allowed &= digits.rows["split"] == "train"
    assert changed.sum() == (changed & allowed).sum() == round(settings["rate"] * allowed.sum())
    assert (poisoned.labels == np.where(changed, settings.get("relabel", 3), digits.labels)).all()
    assert poisoned.content_hash != digits.content_hash


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rate": 1e-5}, "poisons none"),
        ({"classes": [0], "relabel": 0}, "poisons none"),
        ({"classes": [10]}, "classes are 0 to 9"),
        ({"position": (12, 0)}, "does not fit"),
        ({"trigger": "adaptive-patch", "size": 8}, "does not fit"),
        ({"trigger": "sig", "target": 0, "overall_rate": 0.5}, "as poison, but only"),
        ({"trigger": "wanet"}, "as covers, but only 0"),
        ({"trigger": "label-consistent", "target": 0}, "needs a model"),
    ],
)
def test_an_impossible_poison_is_an_error(digits, tmp_path, settings, message):
    with pytest.raises(TrapvineError, match=message):
        write_poisoned(digits, Poison(**settings), 0, tmp_path / "poisoned")
    assert not list(tmp_path.iterdir())


def test_all_to_all_moves_each_label_on_by_one():
    labels = np.arange(30) % 3
    planted = plant(np.zeros((30, 1, 8, 8), np.uint8), labels, 3, Poison(relabel="next"), 0)
    assert planted.labels.tolist() == [1, 2, 0] * 10


def test_covers_are_marked_in_a_data_set_and_stay_in_training(digits, tmp_path):
    write_poisoned(digits, Poison(trigger="wanet", target=2), 0, tmp_path / "poisoned")
    rows, train = Dataset.open(tmp_path / "poisoned").rows, len(digits.split("train"))
    assert rows["cover"].sum() == 2 * rows["poisoned"].sum() == 2 * round(0.05 * train)
    assert set(rows["split"][rows["cover"]]) == {"train"}


@pytest.mark.parametrize("extra", [{}, {"rate": 0.5}, {"overall_rate": 0.02}])
def test_a_published_attack_reaches_a_job_unchanged(extra):
    assert set(TRIGGERS) == {"patch", "sinusoidal", *FAMILIES}
    for name in FAMILIES:
        poison = Poison(trigger=name, target=3, **extra)
        assert poison.attacked_class == 3
        assert Poison.model_validate_json(poison.model_dump_json()).__dict__ == poison.__dict__


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"target": 0}, "trigger should be one of badnets"),
        ({"rate": 0.1, "overall_rate": 0.1}, "either rate or overall_rate"),
        ({"trigger": "wanet", "target": 0, "relabel": 1}, "disagrees"),
        ({"trigger": "narcissus"}, "give a target"),
        ({"trigger": "wanet", "opacity": 0.5}, "no effect on wanet, which takes strength"),
    ],
)
def test_settings_that_cannot_hold_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        Poison(**settings)
