"""We stand in for scikit-learn: its results, its estimator checks and its tools."""

import pickle
from functools import partial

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
    """The check fails where it expects columns in another order to be refused, and no sooner."""
    check = estimator_checks.check_dataframe_column_names_consistency
    with pytest.raises(AssertionError, match="did not raise") as failure:
        check(type(estimator).__name__, estimator)
    found = next(entry.locals for entry in failure.traceback if "X_bad" in entry.locals)
    assert list(found["X_bad"]) == list(found["X"])[::-1], "we take columns by name"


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


@pytest.mark.parametrize("kind", [GaussianMixture, BayesianGaussianMixture])
def test_we_pass_checks_of_the_type(kind):
    for name in "GaussianMixture", "BayesianGaussianMixture":
        theirs = getattr(sklearn.mixture, name)
        for ours in kind, type("Own", (kind,), {}):
            assert isinstance(ours(), theirs) == (name == kind.__name__)
        assert not isinstance(MultivariateNormal(), theirs)


@pytest.mark.parametrize("kind", [GaussianMixture, BayesianGaussianMixture, GaussianMixtureIC])
@pytest.mark.parametrize("step", ["_m_step", "_e_step", "_initialize", "_estimate_wishart_full"])
def test_a_step_that_is_never_called_cannot_be_overridden(kind, step):
    mixin = type("Mixin", (), {step: lambda self: None})
    for bases, members in [((kind,), vars(mixin)), ((mixin, kind), {})]:
        with pytest.raises(TypeError, match=f"Own overrides {step}, which fastgmm never calls"):
            type("Own", bases, dict(members))


def test_an_overridden_count_of_parameters_is_used():
    class Free(GaussianMixture):
        def _n_parameters(self):
            return 0

    model = Free().fit(X := two_groups())
    assert model.bic(X) == pytest.approx(-2 * len(X) * model.score(X))


def test_no_seed_means_numpys_global_generator():
    X, _ = problem(500, 3, 4, "full", spread=6)
    params = {"init_params": "random", "tol": 1e-3, "reg_covar": 1e-6}
    fits, draws = [], []
    for kind in partial(GaussianMixture, solver="em"), sklearn.mixture.GaussianMixture:
        np.random.seed(3)  # noqa: NPY002
        fits.append(kind(4, **params).fit(X))
    assert_same_fit(*fits)
    for seed in 0, 0, 1:
        np.random.seed(seed)  # noqa: NPY002
        draws.append(GaussianMixture(3).fit(X).sample(3)[0].tobytes())
    assert draws[0] == draws[1] != draws[2]
    state = pickle.dumps(np.random.get_state())  # noqa: NPY002
    GaussianMixture(3, random_state=0).fit(X).sample(3)
    MultivariateNormal().fit(X)
    assert pickle.dumps(np.random.get_state()) == state  # noqa: NPY002


def test_the_chosen_model_converts():
    X = pd.DataFrame(two_groups(), columns=["a", "b"])
    ours = GaussianMixtureIC((1, 2, 3), random_state=0).fit(X)
    ours.means_ = ours.means_ + 0.5
    theirs = ours.to_sklearn()
    assert type(theirs) is sklearn.mixture.GaussianMixture
    assert ours.best_params_.items() <= theirs.get_params().items()
    assert_close([theirs.score_samples(X)], [ours.score_samples(X)], 1e-9)


def test_pipeline_grid_search_clone_and_pickle():
    X = two_groups()
    pipeline = make_pipeline(StandardScaler(), GaussianMixture(random_state=0))
    shuffled = np.random.default_rng(0).permutation(X)
    search = GridSearchCV(pipeline, {"gaussianmixture__n_components": [1, 2]}).fit(shuffled)
    assert same_partition(search.predict(X), B_LABELS)
    best = search.best_estimator_
    for copy in pickle.loads(pickle.dumps(best)), clone(best).fit(shuffled):
        np.testing.assert_array_equal(copy.score_samples(X), best.score_samples(X))
