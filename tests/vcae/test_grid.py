import itertools
import tracemalloc

import numpy as np
import pytest
import pyvinecopulib as pv

from trapvine import TrapvineError, estimate_qmc, evaluate_grid

PARAMETERS = {
    "indep": [],
    "gaussian": [0.6],
    "student": [-0.5, 4],
    "clayton": [1.5],
    "gumbel": [1.8],
    "frank": [-4],
    "joe": [2],
    "bb1": [0.6, 1.4],
    "bb6": [1.4, 1.3],
    "bb7": [1.5, 0.8],
    "bb8": [3, 0.7],
    "tawn": [0.4, 0.9, 2.5],
}


def fitted(dimensions, seed, structure=None, strength=0.5, truncate=None):
    rng = np.random.default_rng(seed)
    data = rng.normal(size=(400, dimensions)) + strength * rng.normal(size=(400, 1))
    data[:, 0] += np.abs(data[:, -1])
    vine = pv.Vinecop.from_data(
        pv.to_pseudo_obs(data),
        pv.FitControlsVinecop(family_set=[pv.families.tll]),
        structure=structure or pv.DVineStructure(list(range(1, dimensions + 1))),
    )
    if truncate is not None:
        vine.truncate(truncate)
    return vine


def uniform_vine(dimensions, pair):
    pairs = [[pair(tree)] * (dimensions - 1 - tree) for tree in range(dimensions - 1)]
    structure = pv.DVineStructure(list(range(1, dimensions + 1)))
    return pv.Vinecop.from_structure(structure=structure, pair_copulas=pairs)


def markov_gaussian(dimensions, rho):
    """A Gaussian copula with correlations rho^|i - j|, and that matrix."""
    first_tree = pv.Bicop(family=pv.families.gaussian, parameters=np.array([[rho]]))
    steps = np.arange(dimensions)
    vine = uniform_vine(dimensions, lambda tree: pv.Bicop() if tree else first_tree)
    return vine, rho ** np.abs(steps[:, None] - steps)


def gaussian_kl(ours, theirs):
    ratio = np.linalg.solve(theirs, ours)
    return (np.trace(ratio) - len(ours) - np.linalg.slogdet(ratio)[1]) / 2


def assert_matches_pdf(vine, other, points, **options):
    result = evaluate_grid(vine, points, other=other, **options)
    grid = np.array(list(itertools.product((np.arange(points) + 0.5) / points, repeat=vine.dim)))
    own, others = vine.logpdf(grid), other.logpdf(grid)
    density = vine.pdf(grid)
    close = {"rel": 1e-5, "abs": 1e-5}
    assert result.total_correlation == pytest.approx((density * own).mean(), **close)
    assert result.kl == pytest.approx((density * (own - others)).mean(), **close)
    assert result.mass == pytest.approx(density.mean(), **close)
    assert list(result.marginals) == list(itertools.combinations(range(vine.dim), 2))
    for pair, marginal in result.marginals.items():
        rest = tuple(set(range(vine.dim)) - set(pair))
        assert marginal == pytest.approx(density.reshape([points] * vine.dim).mean(rest), **close)


@pytest.mark.parametrize("dimensions", [2, 3, 5])
@pytest.mark.parametrize("strength", [0.5, 2, 6])
def test_tll_agrees_with_the_library(dimensions, strength):
    vine, other = (fitted(dimensions, seed, strength=strength) for seed in (0, 1))
    assert_matches_pdf(vine, other, 7)


@pytest.mark.parametrize("family", pv.families.parametric, ids=lambda family: family.name)
def test_every_parametric_family_agrees_with_the_library(family):
    rotation = 0 if family in pv.families.rotationless else 90
    parameters = np.array(PARAMETERS[family.name], float)[:, None]
    options = {"parameters": parameters} if parameters.size else {}
    vine = uniform_vine(4, lambda _: pv.Bicop(family=family, rotation=rotation, **options))
    assert_matches_pdf(vine, fitted(4, 0), 6)


@pytest.mark.parametrize("seed", range(3))
def test_any_structure_and_truncation(seed):
    structures = [pv.RVineStructure.sample(5, seeds=[seed, each]) for each in (1, 2)]
    vine = fitted(5, 0, structures[0], truncate=[None, 2, 0][seed])
    assert_matches_pdf(vine, fitted(5, 1, structures[1]), 5)


@pytest.mark.parametrize(
    "options", [{"memory_mb": 0.4}, {"memory_mb": 3}, {"memory_mb": 9, "threads": 3}]
)
def test_blocks_and_threads_change_nothing(options):
    assert_matches_pdf(fitted(4, 0), fitted(4, 1), 19, **options)


@pytest.mark.parametrize(("dimensions", "points"), [(5, 24), (2, 400), (11, 3)])
def test_stays_within_its_memory(dimensions, points):
    vine, other = fitted(dimensions, 0), fitted(dimensions, 1)
    tracemalloc.start()
    evaluate_grid(vine, points, 16, other=other)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 16e6


def test_a_fine_grid_reaches_the_gaussian_closed_form():
    (vine, ours), (other, theirs) = markov_gaussian(3, 0.4), markov_gaussian(3, -0.2)
    result = evaluate_grid(vine, 200, other=other)
    assert result.total_correlation == pytest.approx(-np.linalg.slogdet(ours)[1] / 2, rel=0.02)
    assert result.kl == pytest.approx(gaussian_kl(ours, theirs), rel=0.02)


@pytest.mark.parametrize("dimensions", [2, 5, 32])
def test_quasi_monte_carlo_covers_the_gaussian_closed_form(dimensions):
    (vine, ours), (other, theirs) = (
        markov_gaussian(dimensions, 0.6),
        markov_gaussian(dimensions, 0.2),
    )
    result = estimate_qmc(vine, 2**13, other=other)
    exact = -np.linalg.slogdet(ours)[1] / 2
    assert abs(result.total_correlation - exact) < 4 * result.total_correlation_se < 0.05 * exact
    assert abs(result.kl - gaussian_kl(ours, theirs)) < 4 * result.kl_se


def test_the_standard_error_is_the_spread_between_seeds():
    results = [estimate_qmc(markov_gaussian(6, 0.5)[0], 2**10, seed) for seed in range(40)]
    spread = np.std([result.total_correlation for result in results])
    assert np.mean([result.total_correlation_se for result in results]) == pytest.approx(
        spread, rel=0.35
    )


def test_refusals():
    with pytest.raises(TrapvineError, match="estimate_qmc"):
        evaluate_grid(markov_gaussian(10, 0.5)[0], 50)
    with pytest.raises(TrapvineError, match="memory_mb"):
        evaluate_grid(markov_gaussian(2, 0.5)[0], 50_000)
    with pytest.raises(TrapvineError, match="2 and 3 dimensions"):
        evaluate_grid(markov_gaussian(2, 0.5)[0], 5, other=markov_gaussian(3, 0.5)[0])
    with pytest.raises(TrapvineError, match="limit is 32"):
        estimate_qmc(markov_gaussian(33, 0.5)[0])
