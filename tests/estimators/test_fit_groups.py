import pickle
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn.mixture
from numpy.testing import assert_allclose, assert_array_equal

from fastgmm import (
    BayesianGaussianMixture,
    GaussianMixture,
    GaussianMixtureIC,
    GroupFitWarning,
    MultivariateNormal,
    batches,
    fit_groups,
)
from tests.helpers import (
    assert_close,
    every_family,
    fit_quietly,
    parameters,
    problem,
    punctured,
    two_groups,
)


def grouped(sizes, d=2, k=3, spread=6):
    """Rows of several groups, each with its own clusters and units, in random order."""
    parts = [
        problem(n, d, k, "full", g, spread)[0] * 10.0 ** (g % 5 - 2) + g
        for g, n in enumerate(sizes)
    ]
    order = np.random.default_rng(0).permutation(sum(sizes))
    return np.concatenate(parts)[order], np.arange(len(sizes)).repeat(sizes)[order]


def quietly(*args, **kwargs):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", GroupFitWarning)
        return fit_groups(*args, **kwargs)


@every_family
@pytest.mark.parametrize("k", [1, 3, 8])
def test_as_good_as_single_fits_and_better_than_scikit_learn(family, k):
    X, keys = grouped([200, 230, 600, 1500] * 6 + [5000], k=k, spread=10)
    params = {"n_components": k, "covariance_type": family, "random_state": 0}
    fits, scores = quietly(GaussianMixture(**params), X, keys), []
    for key, model in fits.items():
        rows = X[keys == key]
        others = (
            fit_quietly(kind(**params), rows)
            for kind in (GaussianMixture, sklearn.mixture.GaussianMixture)
        )
        scores.append([each.score(rows) for each in (model, *others)])
        assert model.lower_bound_ == pytest.approx(scores[-1][0], abs=1e-3)
    ours, single, theirs = np.mean(scores, axis=0)
    assert len(fits) == 25
    assert ours > max(single - 0.01, theirs - 1e-9)


@every_family
@pytest.mark.parametrize("solver", ["em", "auto"])
def test_a_fitted_estimator_starts_every_group_as_warm_start_would(family, solver):
    X, start = problem(6000, 2, 3, family, spread=8)
    keys, weights = np.sqrt(np.arange(6000)).astype(int) // 10, 1 + np.arange(6000) % 5
    params = {"solver": solver, "tol": 1e-4, "reg_covar": 1e-3}
    estimator = GaussianMixture.from_parameters(*start, **params)
    fits = fit_groups(estimator, X, keys, weights)
    for key, model in fits.items():
        alone = GaussianMixture.from_parameters(*start, warm_start=True, **params)
        alone.fit(X[keys == key], sample_weight=weights[keys == key])
        assert_close(parameters(model), parameters(alone), 1e-9)
        assert (model.n_iter_, model.n_samples_seen_) == (alone.n_iter_, alone.n_samples_seen_)
    assert_close(parameters(estimator), start[:3], 0)
    for name in "weights_", "means_", "covariances_":
        assert_array_equal(getattr(fits, name), [getattr(model, name) for model in fits.values()])


def test_groups_that_cannot_be_fitted_are_reported_and_stop_nothing():
    X = np.concatenate([two_groups(seed) for seed in range(5)])
    keys = np.array(["good", "nan", "flat", "huge", "also good"], object).repeat(400)
    keys[0], X[407, 1], X[800:1200], X[1200:1600:2] = "tiny", np.nan, 1.0, np.inf
    with pytest.warns(
        GroupFitWarning, match=r"Of 6 groups, 3 could not be fitted.*1 have degenerate"
    ):
        fits = fit_groups(GaussianMixture(2, random_state=0), X, keys)
    assert list(fits) == ["good", "flat", "also good"]
    assert "n_samples = 1" in fits.failures["tiny"]
    assert "row 407, column 1" in fits.failures["nan"]
    assert fits["flat"].degenerate_components_
    assert "nan" not in fits
    with pytest.raises(KeyError, match=r"could not be fitted.*NaN"):
        fits["nan"]
    assert_allclose(np.sort(fits["good"].means_[:, 0]), [0, 8], atol=0.3)


def test_threads_change_nothing_and_the_result_can_be_pickled():
    X, keys = grouped([50, 100, 200] * 30)
    a, b = (quietly(GaussianMixture(3, random_state=0, n_jobs=n), X, keys) for n in (1, 2))
    assert_array_equal(a.means_, pickle.loads(pickle.dumps(b)).means_)


@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame])
def test_keys_and_weights_by_column(kind):
    X, shops = two_groups().astype(np.float32), ["x", "y"] * 200
    frame = kind(
        {"shop": shops, "a": X[:, 0], "day": np.arange(400) % 3, "b": X[:, 1], "w": np.full(400, 2)}
    )
    fits = fit_groups(GaussianMixture(2), frame, ["shop", "day"], "w")
    assert list(fits)[:3] == [("x", 0), ("y", 1), ("x", 2)]
    model = fits["x", 0]
    assert (model.feature_names_in_.tolist(), model.means_.dtype) == (["a", "b"], np.float32)
    assert model.n_samples_seen_ == 134
    assert list(fit_groups(model, frame, "shop")) == ["x", "y"]


@pytest.mark.parametrize(
    "keys", [[1.5, np.nan], ["a", None], [("a", 1), ("a", 2)], np.array(["2020", "2021"], "M8[ns]")]
)
def test_no_kind_of_key_loses_rows(keys):
    repeated = np.tile(keys, 200) if isinstance(keys, np.ndarray) else keys * 200
    fits = fit_groups(MultivariateNormal(), two_groups(), repeated)
    assert [model.n_samples_seen_ for model in fits.values()] == [200, 200]
    assert_allclose(fits[keys[0]].mean_, two_groups()[::2].mean(axis=0))


@pytest.mark.parametrize(
    "estimator",
    [
        GaussianMixture(2, solver="em"),
        GaussianMixture(2, missing="marginalize"),
        BayesianGaussianMixture(2),
        GaussianMixtureIC([1, 2, 3]),
    ],
)
def test_other_estimators_and_settings(estimator):
    X = punctured(two_groups(), 0.1 * (estimator.missing == "marginalize"))
    for model in fit_groups(estimator, X, np.arange(400) % 2).values():
        assert type(model) is type(estimator)
        assert_allclose(np.sort(model.means_[:, 0]), [0, 8], atol=0.4)


@pytest.mark.parametrize(
    ("keys", "first"),
    [
        (np.array([1.0, 2.0, np.nan, np.nan] * 100), 1.0),
        (np.array(["2020", "2021", "NaT", "NaT"] * 100, "M8[D]"), np.datetime64("2020-01-01")),
        (["a", "b", np.nan, None] * 100, "a"),
        (pd.Series(["a", "b", None, None] * 100, dtype="string"), "a"),
        (pd.Series([2**60, 2**60 + 1, None, None] * 100, dtype="Int64"), 2**60),
        (pl.Series([2**60, 2**60 + 1, None, None] * 100), 2**60),
    ],
)
def test_missing_keys_are_one_group_and_change_no_other(keys, first):
    fits = fit_groups(GaussianMixture(2), two_groups(), keys)
    assert [model.n_samples_seen_ for model in fits.values()] == [100, 100, 200]
    assert list(fits)[::2] == [first, None]


def test_bad_arguments():
    X = two_groups()
    with pytest.raises(ValueError, match="399 keys"):
        fit_groups(GaussianMixture(), X, np.zeros(399))
    with pytest.raises(ValueError, match="n_components"):
        fit_groups(GaussianMixture(0), X, np.zeros(400))
    with pytest.raises(ValueError, match="n_components"):
        fit_groups(BayesianGaussianMixture(0), X, np.zeros(400))
    with pytest.raises(ValueError, match="'typo'"):
        fit_groups(GaussianMixture(), pd.DataFrame(X, columns=["a", "b"]), ["a", "typo"])
    with pytest.raises(TypeError, match="in memory"):
        fit_groups(GaussianMixture(), batches(lambda: [X]), np.zeros(400))
