from itertools import combinations, product

import numpy as np
import pytest
from scipy import stats

from trapvine.audit.dataset.significance import Units, log_p_of_tables


def p_of(groups, labels, trusted, hits):
    return np.exp(Units.gather(groups, labels, trusted).log_p(hits))


@pytest.mark.parametrize("seed", range(5))
def test_one_class_is_fishers_exact_test(seed):
    table = np.random.default_rng(seed).integers(0, 40, (2, 2))
    expected = stats.fisher_exact(table, alternative="less").pvalue
    assert np.exp(log_p_of_tables(table[None])) == pytest.approx(expected)


def test_a_p_value_too_small_for_a_float_keeps_its_logarithm():
    table = np.array([[[0, 9000], [1000, 0]]])
    assert log_p_of_tables(table) == pytest.approx(stats.hypergeom.logpmf(0, 10_000, 9000, 1000))


@pytest.mark.parametrize("seed", range(5))
def test_several_classes_agree_with_every_permutation_counted(seed):
    hits = np.random.default_rng(seed).random(18) < 0.5
    labels, trusted = np.repeat([0, 1, 2], 6), np.tile([True] * 2 + [False] * 4, 3)
    choices = product(*(combinations(range(start, start + 6), 2) for start in (0, 6, 12)))
    counts = np.array([hits[np.ravel(choice)].sum() for choice in choices])
    expected = (counts <= hits[trusted].sum()).mean()
    assert p_of(np.arange(18), labels, trusted, hits) == pytest.approx(expected)


def test_a_feature_of_a_class_that_is_only_more_common_is_no_evidence():
    labels = np.repeat([0, 1, 0, 1], [900, 100, 5, 95])
    assert p_of(np.arange(1100), labels, np.arange(1100) >= 1000, labels == 0) == 1


def test_a_group_counts_once():
    positions = np.arange(1100)
    case = (0 * positions, positions >= 1000, positions < 100)
    assert p_of(positions, *case) < 1e-4
    assert p_of(positions // 10, *case) == pytest.approx(stats.hypergeom.pmf(0, 110, 10, 10))


def test_larger_suspect_groups_earn_no_evidence_from_their_size():
    positions = np.arange(11_000)
    trusted = positions >= 10_000
    groups = np.where(trusted, positions, positions // 10)
    hits = np.random.default_rng(0).random(11_000) < 0.02
    assert p_of(groups, 0 * positions, trusted, hits) > 0.05
