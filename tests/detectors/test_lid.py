import numpy as np
import pytest
import torch
from layered_support import fitted, hooked, joined
from sklearn.neighbors import NearestNeighbors

from trapvine import TrapvineError
from trapvine.detectors.fitting import disjoint_parts


@pytest.fixture(scope="module")
def lid(digits, trap_model):
    return fitted("lid", trap_model, digits)


@pytest.fixture(scope="module")
def bank(digits):
    return torch.from_numpy(digits.floats(disjoint_parts(digits, 0)[0][:100]))


def test_the_score_matches_scikit_learn(digits, lid, bank):
    images = torch.from_numpy(digits.floats(digits.split("calibration")))
    k, expected = int(lid.state["setting"]), []
    for known, rows in zip(hooked(lid.model, bank), hooked(lid.model, images), strict=True):
        radii, _ = NearestNeighbors(n_neighbors=k).fit(known).kneighbors(rows)
        expected.append(-k / np.log(radii / radii[:, -1:]).sum(1))
    scores = lid.layer_scores(images, [k])[1][:, 0]
    assert scores.numpy() == pytest.approx(np.stack(expected, 1), rel=1e-3)
    assert lid.signals(images)[1]["lid"].numpy() == pytest.approx(joined(lid, expected), abs=1e-2)


def test_zero_and_equal_distances_give_finite_scores_and_gradients(lid, bank, monkeypatch):
    for name in "bank0", "bank4":
        monkeypatch.setitem(lid.state, name, lid.state[name][:1].repeat(100, 1))
    images = bank[:4].clone().requires_grad_()
    signal = lid.signals(images)[1]["lid"]
    signal.sum().backward()
    assert signal.isfinite().all()
    assert images.grad.isfinite().all()


def test_a_tiny_bank_is_refused(digits, trap_model):
    with pytest.raises(TrapvineError, match=r"tmm\.options\.lid\.references"):
        fitted("lid", trap_model, digits, references=3)
