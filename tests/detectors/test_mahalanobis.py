import numpy as np
import pytest
import torch
from layered_support import fitted, hooked, joined
from scipy.spatial.distance import cdist
from sklearn.covariance import EmpiricalCovariance

from trapvine.detectors.fitting import disjoint_parts


@pytest.mark.parametrize("size", [0.0, 0.005])
def test_the_score_matches_scipy(digits, trap_model, size):
    detector = fitted("mahalanobis", trap_model, digits, examples=20)
    detector.state["setting"] = torch.tensor(size)
    references, _ = disjoint_parts(digits, 0)
    labels = digits.labels[references]
    images = torch.from_numpy(digits.floats(digits.split("calibration")[::10]))
    expected = []
    for layer, rows in enumerate(hooked(trap_model, digits.floats(references))):
        means = np.stack([rows[labels == label].mean(0) for label in range(10)])
        covariance = EmpiricalCovariance().fit(rows.numpy() - means[labels]).covariance_
        ridge = 1e-4 * covariance.diagonal().mean() * np.eye(len(covariance))
        precision = np.linalg.inv(covariance + ridge)

        start = images.clone().requires_grad_()
        here = hooked(trap_model, start)[layer]
        nearest = cdist(here.detach(), means, "mahalanobis", VI=precision).argmin(1)
        here.backward(torch.from_numpy((here.detach().numpy() - means[nearest]) @ precision))
        there = hooked(trap_model, images - size * start.grad.sign())[layer]
        expected.append(cdist(there, means, "mahalanobis", VI=precision).min(1) ** 2)

    # A user's code may well call a guard in inference mode.
    with torch.inference_mode():
        scores = detector.layer_scores(images.clone(), [size])[1][:, 0]
        signal = detector.signals(images)[1]["mahalanobis"]
    assert scores.numpy() == pytest.approx(np.stack(expected, 1), rel=1e-2)
    assert signal.numpy() == pytest.approx(joined(detector, expected), abs=0.05)
