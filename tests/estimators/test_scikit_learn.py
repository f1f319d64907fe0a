"""We stand in for scikit-learn: its results, its estimator checks and its tools."""

import pickle

import numpy as np
import pandas as pd
import pytest
import sklearn.mixture
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

from fastgmm import BayesianGaussianMixture, GaussianMixture, GaussianMixtureIC, MultivariateNormal
from tests.helpers import (
    B_LABELS,
    assert_close,
    both_dtypes,
    every_family,
    parameters,
    problem,
    same_partition,
    start_from,
    two_groups,
)

ESTIMATORS = [
    GaussianMixture(),
    GaussianMixture(2),
    GaussianMixture(2, solver="em"),
    GaussianMixtureIC((1, 2)),
    MultivariateNormal(),
    BayesianGaussianMixture(),
    BayesianGaussianMixture(2),
    GaussianMixture(2, missing="marginalize"),
    MultivariateNormal(missing="marginalize"),
]
ATTRIBUTES = [
    "weights_",
    "means_",
    "covariances_",
    "precisions_",
    "precisions_cholesky_",
    "lower_bound_",
    "lower_bounds_",
]


def expected_failures(estimator):
    if getattr(estimator, "n_components", 1) == 1:
        return {}
    return {"check_sample_weight_equivalence_on_dense_data": "starts are drawn from the rows"}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@estimator_checks.parametrize_with_checks(ESTIMATORS, expected_failed_checks=expected_failures)
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("estimator", ESTIMATORS)
def test_column_name_checks(estimator):
    estimator_checks.check_dataframe_column_names_consistency(type(estimator).__name__, estimator)


def assert_same_fit(ours, theirs):
    assert (ours.n_iter_, ours.converged_) == (theirs.n_iter_, theirs.converged_)
    for name in ATTRIBUTES:
        assert np.shape(getattr(ours, name)) == np.shape(getattr(theirs, name))
    assert_close(*([getattr(fit, name) for name in ATTRIBUTES] for fit in (ours, theirs)), 1e-8)


@every_family
@pytest.mark.parametrize("shape", [(203, 1, 2), (1001, 3, 5), (2777, 13, 7), (4099, 35, 3)])
def test_same_start_gives_the_same_fit(family, shape):
    X, model = problem(*shape, family, spread=4)
    params = start_from(*model) | {"tol": 1e-4, "reg_covar": 1e-5, "max_iter": 500}
    ours, theirs = (
        GaussianMixture(solver="em", **params).fit(X),
        sklearn.mixture.GaussianMixture(**params).fit(X),
    )
    assert_same_fit(ours, theirs)
    for method in "aic", "bic", "score", "score_samples", "predict_proba", "predict":
        assert_close([getattr(ours, method)(X)], [getattr(theirs, method)(X)], 1e-8)


@every_family
@pytest.mark.parametrize("method", ["kmeans", "random"])
def test_same_seed_gives_the_same_fit_on_small_data(family, method):
    X, _ = problem(500, 3, 4, family, spread=6)
    params = {
        "covariance_type": family,
        "init_params": method,
        "random_state": 3,
        "n_init": 2,
        "tol": 1e-3,
        "reg_covar": 1e-6,
    }
    ours = GaussianMixture(4, solver="em", **params).fit(X)
    assert_same_fit(ours, sklearn.mixture.GaussianMixture(4, **params).fit(X))


@every_family
@both_dtypes
def test_conversions(family, dtype):
    X = pd.DataFrame(two_groups().astype(dtype), columns=["a", "b"])
    ours = GaussianMixture(2, covariance_type=family, random_state=0).fit(X)
    theirs = ours.to_sklearn()
    back = GaussianMixture.from_sklearn(theirs)
    assert type(theirs) is sklearn.mixture.GaussianMixture
    for other in theirs, back:
        assert_close(parameters(other), parameters(ours), 0)
        assert_close([other.score_samples(X)], [ours.score_samples(X)], 1e-4)
        assert not np.shares_memory(other.means_, ours.means_)
        assert other.set_params(warm_start=True).fit(X).converged_
    with pytest.raises(TypeError, match="not BayesianGaussianMixture"):
        GaussianMixture.from_sklearn(sklearn.mixture.BayesianGaussianMixture())


def test_pipeline_grid_search_clone_and_pickle():
    X = two_groups()
    pipeline = make_pipeline(StandardScaler(), GaussianMixture(random_state=0))
    shuffled = np.random.default_rng(0).permutation(X)
    search = GridSearchCV(pipeline, {"gaussianmixture__n_components": [1, 2]}).fit(shuffled)
    assert same_partition(search.predict(X), B_LABELS)
    best = search.best_estimator_
    for copy in pickle.loads(pickle.dumps(best)), clone(best).fit(shuffled):
        np.testing.assert_array_equal(copy.score_samples(X), best.score_samples(X))
