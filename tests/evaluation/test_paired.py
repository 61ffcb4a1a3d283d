import numpy as np
import pandas as pd
import pytest
from scipy.stats import bootstrap

from trapvine.evaluation.paired import difference, paired_rows


def outcomes(rng, count, rates, noise, eligible_share):
    """Two defences that lose the same hard images, but for a share `noise` drawn afresh."""
    hardness, sides = rng.random(count), []
    for limit in rates:
        eligible = rng.random(count) < eligible_share
        own = np.where(rng.random(count) < noise, rng.random(count), hardness)
        sides += [1.0 * (eligible & (own < limit)), 1.0 * eligible]
    return sides


@pytest.mark.parametrize(("noise", "eligible_share"), [(0, 1), (0.2, 0.85), (1, 0.85)])
@pytest.mark.parametrize(
    "rates", [(0.02, 1), (1, 0.003), (0, 0.03), (0.97, 1), (0.2, 0.25), (0.5, 0.54), (0.1, 0.9)]
)
def test_the_interval_covers_the_true_difference_on_64_images(rates, noise, eligible_share):
    rng = np.random.default_rng(0)
    rows = [difference(*outcomes(rng, 64, rates, noise, eligible_share)) for _ in range(1000)]
    low, high = (np.array([row[f"difference_{end}"] for row in rows]) for end in ("lo", "hi"))
    truth = rates[0] - rates[1]
    assert ((low <= truth) & (truth <= high)).mean() > 0.94
    assert -1 <= low.min() <= high.max() <= 1


def test_on_many_images_it_agrees_with_a_paired_bootstrap():
    rng = np.random.default_rng(0)
    sides = outcomes(rng, 1000, (0.2, 0.25), 0.05, 0.8)

    def statistic(lost, eligible, other_lost, other_eligible, axis):
        return lost.sum(axis) / eligible.sum(axis) - other_lost.sum(axis) / other_eligible.sum(axis)

    expected = bootstrap(sides, statistic, paired=True, n_resamples=2000, rng=rng)
    ours, theirs = (pd.DataFrame({"lost": sides[at], "eligible": sides[at + 1]}) for at in (0, 2))
    only_ours = pd.DataFrame({"lost": 1.0, "eligible": 1.0}, range(1000, 1100))
    images = pd.concat(
        [
            pd.concat([only_ours, ours[::-1]]).assign(detector="hardened"),
            theirs.assign(detector="x"),
        ]
    )
    (row,) = paired_rows(images.assign(dataset="d", model="m", seed=0, eps=0.1, row=images.index))
    assert (row["n"], row["difference"]) == (1000, pytest.approx(statistic(*sides, 0)))
    interval = [row["difference_lo"], row["difference_hi"]]
    assert interval == pytest.approx(list(expected.confidence_interval), abs=0.003)


def test_a_defence_with_no_eligible_image_has_no_difference():
    row = difference(np.zeros(4), np.zeros(4), np.ones(4), np.ones(4))
    assert np.isnan([row["difference"], row["difference_lo"], row["difference_hi"]]).all()
