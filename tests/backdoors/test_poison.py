import numpy as np
import pytest
import torch

from trapvine import TrapvineError
from trapvine.backdoors.plant import Backdoor, write_poisoned
from trapvine.backdoors.stamp import checkerboard, stamp
from trapvine.config.poison import Poison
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
    ],
)
def test_an_impossible_poison_is_an_error(digits, tmp_path, settings, message):
    with pytest.raises(TrapvineError, match=message):
        write_poisoned(digits, Poison(**settings), 0, tmp_path / "poisoned")
    assert not list(tmp_path.iterdir())
