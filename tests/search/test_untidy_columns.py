"""Flags, counts and sentinel values, as real tables have them."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_digits
from sklearn.metrics import adjusted_rand_score

from fastgmm import GaussianMixture
from tests.helpers import every_family, fit_quietly, punctured, same_partition


@pytest.mark.parametrize("family", ["full", "tied", "diag"])
@pytest.mark.parametrize("n", [400, 30_000])
@pytest.mark.parametrize("share", [0.02, 0.1, 0.5])
def test_a_flag_column_does_not_take_over(family, n, share):
    for seed in range(3):
        rng = np.random.default_rng(seed)
        groups = rng.integers(2, size=n)
        X = np.c_[rng.normal(size=(n, 2)) + 8 * groups[:, None], rng.random(n) < share]
        model = fit_quietly(GaussianMixture(2, covariance_type=family, random_state=seed), X)
        assert adjusted_rand_score(model.predict(X), groups) == 1


@pytest.mark.parametrize("family", ["full", "diag"])
def test_collapse_onto_a_rounded_value_raises_the_floor_to_half_a_step(family):
    X, digits = load_digits(return_X_y=True)
    model = fit_quietly(GaussianMixture(10, covariance_type=family, random_state=0), X[::2])
    assert model.reg_covar_.max() == pytest.approx(0.5**2)
    assert adjusted_rand_score(model.predict(X), digits) > 0.3
    assert np.median(model.score_samples(X[1::2])) > -150


@pytest.mark.parametrize("family", ["full", "diag"])
@pytest.mark.parametrize("n", [2000, 30_000])
def test_a_converged_fit_is_not_in_the_middle_of_a_collapse(family, n):
    for seed in range(8):
        rng = np.random.default_rng(seed)
        X = np.c_[rng.random(n) < 0.8, np.maximum(rng.normal(size=n), 0), rng.normal(size=n)]
        model = fit_quietly(GaussianMixture(3, covariance_type=family, random_state=seed), X)
        assert model.converged_
        assert model.lower_bound_ == pytest.approx(model.score(X), abs=1e-3)


@every_family
def test_a_few_sentinels_get_the_spare_components(family):
    for seed in range(10):
        rng = np.random.default_rng(seed)
        X = rng.normal(size=(100_000, 2)) + 8 * (np.arange(100_000) % 2)[:, None]
        X[rng.integers(100_000, size=2), 0], X[5, 1] = -9999, 1e6
        model = fit_quietly(GaussianMixture(4, covariance_type=family, random_state=seed), X)
        assert model.score(X) > -3.55


def test_noise_in_a_rank_deficient_likelihood_does_not_prevent_convergence():
    X = np.random.default_rng(7).normal(size=(5, 20))
    assert fit_quietly(GaussianMixture(), X).converged_


@every_family
def test_a_flag_that_follows_the_groups_leaves_covariances_positive_definite(family):
    for seed in range(40):
        rng = np.random.default_rng(seed)
        groups = rng.integers(3, size=20)
        X = np.c_[groups > 0, 5 * groups + rng.normal(size=20), rng.standard_cauchy(20)]
        model = GaussianMixture(3, covariance_type=family, random_state=seed)
        fit_quietly(model, X, sample_weight=rng.integers(1, 4, 20))
        assert model.reg_covar_.min() > 1e-12


@pytest.mark.parametrize("family", ["full", "tied", "diag"])
@pytest.mark.parametrize(("share", "unit"), [(0.3, 1), (1e-3, 1), (3e-4, 1e4), (1e-4, 1e-4)])
@pytest.mark.parametrize("gaps", [0, 0.02])
def test_a_flag_of_any_rarity_and_unit_leaves_three_clusters_alone(family, share, unit, gaps):
    for seed in range(4):
        rng = np.random.default_rng(seed)
        groups = rng.integers(3, size=100_000)
        flags = rng.random(len(groups)) < share
        X = np.c_[rng.normal(size=(len(groups), 2)) + 6 * groups[:, None], unit * flags]
        model = GaussianMixture(3, covariance_type=family, missing="marginalize", random_state=seed)
        fit_quietly(model, punctured(X, gaps, seed + 10))
        assert adjusted_rand_score(model.predict(X[:5000]), groups[:5000]) > 0.98


@pytest.mark.parametrize("seed", range(3))
def test_a_table_of_counts_collapses_no_more_than_its_rows(seed):
    rng = np.random.default_rng(seed)
    values, counts = np.unique(rng.poisson(rng.choice([1, 9], 100_000)), return_counts=True)
    model = GaussianMixture(3, random_state=seed).fit(values[:, None], sample_weight=counts)
    assert model.covariances_.min() > 1 / 12


def with_wild_cells(X, value, seed):
    rng = np.random.default_rng(seed)
    X[rng.integers(len(X), size=20), rng.integers(X.shape[1], size=20)] = value
    return X


@pytest.mark.parametrize("value", [1e9, 1e12])
@pytest.mark.parametrize("seed", range(3))
def test_wild_cells_among_gaps_are_set_apart(value, seed):
    X = with_wild_cells(np.random.default_rng(9).normal(size=(22_000, 9)), value, seed)
    model = GaussianMixture(3, missing="marginalize", random_state=seed, max_iter=20)
    fit_quietly(model, punctured(X, 0.05, seed + 10))
    assert_allclose(model.covariances_[model.weights_.argmax()], np.eye(9), atol=0.1)


@pytest.mark.parametrize("family", ["full", "diag", "spherical"])
@pytest.mark.parametrize("n", [2000, 100_000])
@pytest.mark.parametrize(("k", "value"), [(3, -9999), (6, 1e6)])
def test_sentinels_in_many_columns_share_one_spare_component(family, n, k, value):
    for seed in range(3):
        groups = np.arange(n) % k
        X = np.random.default_rng(9).normal(size=(n, 9)) + 14 * np.eye(9)[groups]
        groups[(with_wild_cells(X, value, seed) == value).any(axis=1)] = k
        model = fit_quietly(GaussianMixture(k + 1, covariance_type=family, random_state=seed), X)
        assert same_partition(model.predict(X), groups)
