import copy

import numpy as np
import pytest
import sklearn.mixture
from numpy.testing import assert_allclose, assert_array_equal

import fastgmm
from fastgmm import BayesianGaussianMixture
from tests.helpers import (
    B_LABELS,
    assert_close,
    both_dtypes,
    every_family,
    fit_quietly,
    parameters,
    problem,
    same_partition,
    two_groups,
)

both_priors = pytest.mark.parametrize("kind", ["dirichlet_process", "dirichlet_distribution"])


def assert_same(ours, theirs, X):
    for name in (name for name in vars(theirs) if name.endswith("_")):
        own, expected = getattr(ours, name), getattr(theirs, name)
        if "lower_bound" in name:  # scikit-learn's have a spare axis when tied
            own, expected = np.ravel(own), np.ravel(expected)
        assert np.shape(own) == np.shape(expected)
        assert_allclose(np.array(own, float), np.array(expected, float), rtol=1e-7, atol=1e-9)
    assert_allclose(ours.score_samples(X), theirs.score_samples(X), rtol=1e-7)
    assert_allclose(ours.predict_proba(X), theirs.predict_proba(X), atol=1e-7)


@every_family
@both_priors
@pytest.mark.parametrize("tol", [0, 0.05])
def test_continued_from_scikit_learn_it_matches(family, kind, tol):
    X = problem(700, 3, 3, family, spread=5)[0] + 10
    theirs = sklearn.mixture.BayesianGaussianMixture(
        n_components=5,
        covariance_type=family,
        weight_concentration_prior_type=kind,
        max_iter=3,
        random_state=0,
        warm_start=True,
    )
    ours = BayesianGaussianMixture.from_sklearn(fit_quietly(theirs, X))
    assert_same(ours, theirs, X)
    for rows in X, X[:500]:
        for model in ours, theirs:
            fit_quietly(model.set_params(max_iter=25, tol=tol), rows)
        assert_same(ours, theirs, X)
    assert_same(ours, ours.to_sklearn(), X)


@every_family
def test_given_priors_and_one_seed_give_scikit_learns_fit(family):
    X = two_groups()
    params = {
        "n_components": 2,
        "covariance_type": family,
        "tol": 1e-3,
        "reg_covar": 1e-2,
        "random_state": 0,
        "weight_concentration_prior": 3.0,
        "mean_precision_prior": 0.3,
        "mean_prior": [1.0, -2.0],
        "degrees_of_freedom_prior": 4.5,
        "covariance_prior": {"diag": [2.0, 3.0], "spherical": 2.0}.get(
            family, [[2, 0.5], [0.5, 1]]
        ),
    }
    theirs = sklearn.mixture.BayesianGaussianMixture(**params).fit(X)
    assert_same(BayesianGaussianMixture(**params, solver="em").fit(X), theirs, X)


@every_family
@both_priors
@pytest.mark.parametrize(("n", "k"), [(900, 10), (30_000, 24)])
def test_defaults_empty_the_spare_components(family, kind, n, k):
    X = problem(n, 3, 3, family, spread=14)[0]
    params = {"covariance_type": family, "weight_concentration_prior_type": kind, "random_state": 0}
    model = BayesianGaussianMixture(k, **params).fit(X)
    assert np.count_nonzero(model.weights_ > 0.01) == 3
    plain = fit_quietly(BayesianGaussianMixture(k, solver="em", max_iter=50, **params), X)
    assert model.lower_bound_ > plain.lower_bound_ - 0.1


def test_a_prior_that_favours_many_components_gets_them():
    params = {"weight_concentration_prior_type": "dirichlet_distribution", "random_state": 0}
    model = BayesianGaussianMixture(6, weight_concentration_prior=1e4, **params).fit(two_groups())
    assert (model.mean_precision_ > 20).all()


@both_dtypes
@pytest.mark.parametrize(
    "change",
    [
        lambda B: B * 1e-5,
        lambda B: B + 2e4,
        lambda B: np.c_[B, 0 * B + 60.1],
        lambda B: np.c_[B, B.sum(1)],
    ],
)
def test_hard_inputs(dtype, change):
    X = change(two_groups()).astype(dtype)
    assert same_partition(BayesianGaussianMixture(5, random_state=0).fit_predict(X), B_LABELS)


@both_priors
def test_weights_statistics_and_files(kind, tmp_path):
    X, weights = two_groups(), np.arange(400) % 3
    start = BayesianGaussianMixture(
        3,
        weight_concentration_prior_type=kind,
        solver="em",
        tol=0,
        reg_covar=1e-3,
        max_iter=1,
        warm_start=True,
    )
    fit_quietly(start, X, sample_weight=weights).save(tmp_path / "model")
    weighted = fit_quietly(copy.copy(start), X, sample_weight=weights)
    repeated = fit_quietly(copy.copy(start), X.repeat(weights, axis=0))
    loaded = fastgmm.load(tmp_path / "model")
    loaded.update(sum(map(loaded.statistics, np.split(X, 2), np.split(weights, 2))))
    for other in repeated, loaded:
        assert_close(parameters(other), parameters(weighted), 1e-10)
        assert other.lower_bound_ == pytest.approx(weighted.lower_bound_, rel=1e-12)
    assert_array_equal(loaded.annotate(X)["label"], weighted.predict(X))


@pytest.mark.parametrize(
    ("params", "cause"),
    [
        ({"missing": "marginalize"}, "cannot marginalize"),
        ({"weight_concentration_prior_type": "beta"}, "weight_concentration_prior_type"),
        ({"weight_concentration_prior": 0}, "greater than 0"),
        ({"degrees_of_freedom_prior": 1}, "degrees_of_freedom_prior.*greater than 1"),
        ({"mean_prior": [1.0]}, "shape"),
        ({"covariance_prior": [[1, 2], [2, 1]]}, "covariance_prior.*positive-definite"),
    ],
)
def test_bad_parameters(params, cause):
    with pytest.raises(ValueError, match=cause):
        BayesianGaussianMixture(**params).fit(two_groups())
