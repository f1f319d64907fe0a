import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

import fastgmm
from fastgmm import MultivariateNormal
from tests.helpers import assert_close, both_dtypes, problem


def moments(model):
    return model.mean_, model.covariance_


def expected_moments(X, weights=None):
    X = X.astype(float)
    return np.average(X, 0, weights), np.atleast_2d(np.cov(X.T, aweights=weights, bias=True))


@both_dtypes
@pytest.mark.parametrize("d", [1, 3, 41])
def test_fit_and_densities_match_numpy_and_scipy(dtype, d):
    X = (problem(5003, d, 2, "full")[0] + 1e4).astype(dtype)
    weights = np.random.default_rng(0).random(len(X))
    model = MultivariateNormal().fit(X, sample_weight=weights)
    assert_close(moments(model), expected_moments(X, weights), 1e-11)
    np.testing.assert_allclose(model.precision_ @ model.covariance_, np.eye(d), atol=1e-12)
    densities = scipy.stats.multivariate_normal(*moments(model)).logpdf(X)
    tolerance = 1e-10 if dtype is np.float64 else 1e-4
    assert_close([model.score_samples(X), model.score(X)], [densities, densities.mean()], tolerance)
    assert np.average(model.mahalanobis(X), weights=weights) == pytest.approx(d, rel=tolerance)


@given(st.sets(st.integers(1, 499), max_size=6), st.sampled_from([0, 1e6]))
def test_partial_fit_equals_one_fit(cuts, offset):
    X = np.sort(problem(500, 4, 2, "full")[0], axis=0) + offset
    model = MultivariateNormal()
    for part in np.split(X, sorted(cuts)):
        model.partial_fit(part)
    assert_close(moments(model), expected_moments(X), 1e-9)
    assert model.n_samples_seen_ == 500


def test_a_singular_sample_has_exact_moments_and_samples_but_no_density():
    x = np.random.default_rng(0).normal(size=(100, 2))
    for X in np.c_[x, x.sum(axis=1)], np.c_[x, np.full(100, 60.1)], x[:2], x[:1]:
        model = MultivariateNormal().fit(X)
        assert_close(moments(model), expected_moments(X) if len(X) > 1 else (X[0], 0), 1e-13)
        covariance = model.covariance_
        np.testing.assert_allclose(
            covariance @ model.precision_ @ covariance, covariance, atol=1e-12
        )
        assert np.linalg.matrix_rank(model.sample(50, 0) - model.mean_, 1e-9) < X.shape[1]
        with pytest.raises(ValueError, match="singular"):
            model.score_samples(X)
    assert MultivariateNormal().fit(np.full((999, 1), 60.1)).covariance_ == 0


def test_sample_has_the_fitted_moments():
    model = MultivariateNormal(random_state=0).fit(problem(100, 3, 2, "full")[0] * [1e-6, 1, 1e6])
    mean, covariance = expected_moments(model.sample(400_000))
    spread = np.sqrt(model.covariance_.diagonal())
    assert np.abs((mean - model.mean_) / spread).max() < 0.01
    assert np.abs((covariance - model.covariance_) / np.outer(spread, spread)).max() < 0.01


@pytest.mark.parametrize("in_place", [False, True])
def test_assigned_parameters_take_effect(in_place, tmp_path):
    X, mean, covariance = np.random.default_rng(0).normal(size=(50, 2)), [5, 6], [[4, 1], [1, 9]]
    model = MultivariateNormal().fit(X)
    model.score(X)
    if in_place:
        model.mean_[:], model.covariance_[:] = mean, covariance
    else:
        model.mean_, model.covariance_ = mean, covariance
    model.save(tmp_path / "model")
    for each in model, fastgmm.load(tmp_path / "model"), model.marginal([0, 1]):
        expected = scipy.stats.multivariate_normal(mean, covariance).logpdf(X)
        np.testing.assert_allclose(each.score_samples(X), expected)
        np.testing.assert_allclose(each.precision_, np.linalg.inv(covariance))
    np.testing.assert_allclose(model.partial_fit(X).mean_, (X.mean(axis=0) + mean) / 2)
    model.covariance_ = np.array([[1.0, 2], [2, 1]])
    with pytest.raises(ValueError, match="positive semi-definite"):
        model.sample()
