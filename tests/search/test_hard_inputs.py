"""Inputs that break other mixture libraries, on default settings."""

import numpy as np
import pytest
import scipy.stats

from fastgmm import DegenerateComponentWarning, GaussianMixture, MultivariateNormal
from tests import reference
from tests.helpers import (
    B_LABELS,
    assert_close,
    both_dtypes,
    every_family,
    fit_quietly,
    parameters,
    problem,
    same_partition,
    start_from,
    textbook,
    two_groups,
)

B = two_groups()
not_spherical = pytest.mark.parametrize("family", ["full", "tied", "diag"])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def make(family, k=2, **params):
    return GaussianMixture(k, covariance_type=family, **{"random_state": 0} | params)


def variances(model):
    """Return (K, D) variances, ordered by the first column's mean."""
    matrices = reference.as_matrices(model.covariances_, model.covariance_type, *model.means_.shape)
    return matrices.diagonal(0, 1, 2)[model.means_[:, 0].argsort()]


def assert_sound(model, X):
    assert all(np.isfinite(array).all() for array in (*parameters(model), model.score_samples(X)))
    if model.covariance_type in ("full", "tied"):
        np.linalg.cholesky(model.covariances_)


@every_family
@pytest.mark.parametrize("solver", ["auto", "em"])
@pytest.mark.parametrize(
    ("dtype", "scale", "offset"),
    [
        ("f4", 1, 2e4),
        ("f8", 1, 1.7e9),
        ("f8", 1e-5, 0),
        ("f4", 1e-25, 0),
        ("f4", 1e25, 0),
        ("f8", 1e100, 0),
        ("f8", 1e-100, 0),
    ],
)
def test_offsets_and_units_change_nothing_else(family, solver, dtype, scale, offset):
    X = (B * scale + offset).astype(dtype)
    model, plain = (
        make(family, solver=solver).fit(X),
        make(family).fit((X.astype(float) - offset) / scale),
    )
    assert same_partition(model.predict(X), B_LABELS)
    np.testing.assert_allclose(variances(model), variances(plain) * scale**2, rtol=1e-4)
    np.testing.assert_allclose(model.reg_covar_, plain.reg_covar_ * scale**2, rtol=0.01)


@not_spherical
def test_a_wide_noise_column_does_not_hide_the_groups(family, rng):
    X = np.c_[1000 * rng.normal(size=400), B[:, 0]]
    assert same_partition(make(family).fit_predict(X), B_LABELS)


@not_spherical
@pytest.mark.parametrize("n", [600, 30_000])
def test_rescaling_and_shifting_columns_keeps_the_labels(family, n):
    X, _ = problem(n, 4, 5, family, spread=4)
    other = X * [1e-7, 3, -1, 1e9] * [1, 1, -1, 1] + [1e-3, 1e5, 0, -7e9]
    np.testing.assert_array_equal(
        make(family, 5).fit_predict(other), make(family, 5).fit_predict(X)
    )


@every_family
@both_dtypes
def test_a_column_that_is_the_sum_of_others(family, dtype):
    X = (np.c_[B, B.sum(axis=1)] * 1e6).astype(dtype)
    model = fit_quietly(make(family), X)
    assert_sound(model, X)
    assert model.converged_
    assert same_partition(model.predict(X), B_LABELS)


@every_family
def test_more_columns_than_rows(family, rng):
    X = (10 * rng.normal(size=(40, 60))).astype(np.float32)
    model = fit_quietly(make(family), X)
    assert_sound(model, X)
    expected = {0: "rank-deficient", 1: "rank-deficient"} if family in ("full", "tied") else {}
    assert model.degenerate_components_ == expected


@not_spherical
def test_a_constant_column_sits_at_the_floor(family):
    X = np.c_[B, np.full(400, 60.1)].astype(np.float32)
    with pytest.warns(DegenerateComponentWarning, match="component 0, 1: collapsed"):
        model = make(family).fit(X)
    assert same_partition(model.predict(X), B_LABELS)
    assert model.reg_covar_[2] == 1e-6
    np.testing.assert_allclose(variances(model)[:, 2], 1e-6, rtol=1e-6)


@pytest.mark.parametrize("family", ["full", "diag", "spherical"])
@pytest.mark.parametrize(("value", "copies"), [(9.0, 20), (0.0, 100), (0.3, 900)])
def test_a_true_point_mass_is_kept_and_reported(family, value, copies, rng):
    X = np.append(rng.normal(size=300), np.full(copies, value))[:, None]
    with pytest.warns(DegenerateComponentWarning) as caught:
        model = make(family).fit(X)
    assert len(caught) == 1
    assert model.degenerate_components_ == {(spike := model.covariances_.argmin()): "collapsed"}
    assert model.weights_[spike] == pytest.approx(copies / len(X), abs=3 / len(X))
    assert model.floors_[spike] == pytest.approx(model.covariances_.min())
    assert not model.floors_[1 - spike]


@pytest.mark.parametrize("family", ["full", "diag"])
@pytest.mark.parametrize("seed", range(5))
def test_one_value_of_a_rounded_column_does_not_win(family, seed):
    rng = np.random.default_rng(seed)
    X = np.c_[B / 2 + rng.normal(size=(400, 2)) / 2, rng.integers(2, size=400)]
    model = make(family, random_state=seed).fit(X)
    assert max((model.predict(X) == B_LABELS).mean(), (model.predict(X) != B_LABELS).mean()) > 0.99
    rounded = np.round(2 * rng.normal(size=(300, 2)))
    assert make(family, 3, random_state=seed).fit(rounded).degenerate_components_ == {}


@every_family
@pytest.mark.parametrize("solver", ["auto", "em"])
def test_fewer_distinct_points_than_components(family, solver):
    X = np.repeat([[3.0, 5.0], [4.0, 7.0]], 100, axis=0)
    with pytest.warns(DegenerateComponentWarning):
        model = make(family, 4, solver=solver).fit(X)
    assert_sound(model, X)
    assert ((X.min(axis=0) <= model.means_) & (model.means_ <= X.max(axis=0))).all()


def test_many_components_on_few_float32_rows(rng):
    X, seen = rng.normal(size=(600, 6)).astype(np.float32), []
    model = fit_quietly(make("diag", 200, callback=seen.append), X)
    assert_sound(model, X)
    assert np.isfinite([progress.log_likelihood for progress in seen]).all()


def test_a_thousand_dimensions(rng):
    X = 100 * (rng.normal(size=(400, 1000)) + B_LABELS[:, None])
    probabilities = make("diag").fit(X).predict_proba(X)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    assert same_partition(probabilities.argmax(axis=1), B_LABELS)


@every_family
@pytest.mark.parametrize(("dtype", "far"), [("f8", 1e200), ("f8", -1.7e308), ("f4", 1e30)])
def test_a_query_whose_distance_overflows(family, dtype, far):
    model, X = make(family).fit(B.astype(dtype)), np.array([[0, 0], [far, 0]], dtype)
    probabilities = model.predict_proba(X)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1)
    np.testing.assert_array_equal(model.predict(X), probabilities.argmax(axis=1))
    np.testing.assert_allclose(model.score_samples(X), [model.score(X[:1]), -np.inf], rtol=1e-5)
    assert np.isposinf(model.mahalanobis(X)[1]).all()
    assert model.score(X) < -1e50


def test_an_ill_conditioned_normal(rng):
    spreads, rotation = np.logspace(-4, 1, 6), scipy.stats.ortho_group.rvs(6, random_state=0)
    Z = rng.normal(size=(5000, 6))
    X = (Z * spreads) @ rotation
    expected = scipy.stats.multivariate_normal(Z.mean(axis=0), np.cov(Z.T, bias=True)).logpdf(Z)
    expected -= np.log(spreads).sum()
    np.testing.assert_allclose(MultivariateNormal().fit(X).score_samples(X), expected, atol=1e-4)
    np.testing.assert_allclose(GaussianMixture().fit(X).score_samples(X), expected, atol=1e-3)


@pytest.mark.parametrize("model", [GaussianMixture(2), MultivariateNormal()])
def test_a_model_too_large_for_memory_is_refused(model):
    with pytest.raises(MemoryError, match=r"needs about [\d,.]+ GB.*'diag'"):
        model.fit(np.zeros((4, 50_000)))


@every_family
@pytest.mark.parametrize("params", [{}, {"solver": "em"}, {"init_params": "random"}], ids=str)
def test_the_floor_ignores_a_wide_gap(family, params):
    X = (B - 8 * B_LABELS[:, None]) * 1e-3 + 1e3 * B_LABELS[:, None]
    truth = reference.maximise(X, np.eye(2)[B_LABELS], family)[2]
    expected = reference.as_matrices(truth, family, 2, 2).diagonal(0, 1, 2)
    np.testing.assert_allclose(variances(make(family, **params).fit(X)), expected, rtol=1e-4)


@every_family
@both_dtypes
@pytest.mark.parametrize("outlier", [[1e12, 1e12], [1e12, 0]])
def test_the_floor_ignores_an_outlier(family, dtype, outlier):
    model = fit_quietly(make(family, 3), np.vstack([B, outlier]).astype(dtype))
    np.testing.assert_allclose(variances(model)[:2], variances(make(family).fit(B)), rtol=0.01)


def test_the_floor_does_not_swamp_a_tight_minority(rng):
    X = np.r_[rng.normal(size=900), 9 + 1e-5 * rng.normal(size=100)][:, None]
    assert variances(make("full").fit(X))[1, 0] == pytest.approx(X[900:].var(), rel=0.01)


@every_family
@both_dtypes
@pytest.mark.parametrize("seed", range(3))
def test_slow_convergence_is_followed_to_the_end(family, dtype, seed):
    X = (np.random.default_rng(seed).normal(size=2000) + 2 * (np.arange(2000) >= 1600))[:, None]
    model = make(family).fit(X.astype(dtype))
    converged = textbook(X, (*(p.astype(float) for p in parameters(model)), family), max_iter=3000)
    assert 2000 * (converged.score(X) - model.score(X)) < 0.1


@every_family
@pytest.mark.parametrize("method", ["random", "random_from_data", "k-means++"])
def test_any_init_params_separates_the_means(family, method):
    assert same_partition(make(family, init_params=method).fit_predict(B), B_LABELS)


@every_family
@pytest.mark.parametrize("solver", ["auto", "em"])
def test_restarts_differ_and_the_winner_is_kept_whole(family, solver, rng):
    X, seen = rng.normal(size=(300, 3)), []
    model = fit_quietly(make(family, 5, n_init=8, solver=solver, callback=seen.append), X)
    again = fit_quietly(make(family, 5, n_init=8, solver=solver), X)
    assert_close(parameters(again), parameters(model), 0)
    assert len({p.log_likelihood for p in seen if p[:2] == ("em", 1)}) > 1
    assert model.n_iter_ == len(model.lower_bounds_)
    assert model.lower_bound_ == model.lower_bounds_[-1] == pytest.approx(model.score(X), abs=2e-3)
    assert_close([model.precisions_], [reference.invert(model.covariances_, family)], 1e-8)


@every_family
def test_a_starved_component_keeps_its_place(family):
    model = make(family, warm_start=True).fit(B)
    before = [array.copy() for array in parameters(model)]
    X = B[:200] - 100
    starved = int(model.predict_proba(X).sum(axis=0).argmin())
    with pytest.warns(DegenerateComponentWarning, match="starved"):
        model.fit(X)
    assert model.degenerate_components_ == {starved: "starved"}
    np.testing.assert_array_equal(model.means_[starved], before[1][starved])
    np.testing.assert_allclose(model.means_[1 - starved], X.mean(axis=0))
    if family != "tied":
        np.testing.assert_array_equal(model.covariances_[starved], before[2][starved])


@every_family
def test_a_fit_can_be_exported_and_continued(family):
    X, start = problem(400, 2, 2, family)
    early = textbook(X, start, max_iter=3, reg_covar=1e-6)
    resumed = textbook(X, (*parameters(early), family), max_iter=4, reg_covar=1e-6)
    assert_close(
        parameters(resumed), parameters(textbook(X, start, max_iter=7, reg_covar=1e-6)), 1e-12
    )


@every_family
@pytest.mark.parametrize("solver", ["auto", "em"])
def test_no_iterations_give_a_usable_start(family, solver):
    model = make(family, init_params="k-means++", max_iter=0, solver=solver).fit(B)
    assert model.weights_.sum() == pytest.approx(1)
    assert model.sample(5)[0].shape == (5, 2)
    assert (model.reg_covar_ > 0).all()


@every_family
@both_dtypes
def test_weights_equal_repeats_and_a_row_without_weight_has_no_effect(family, dtype, rng):
    X, start = problem(400, 2, 2, family, spread=6)
    X, weights = X.astype(dtype), rng.integers(0, 4, 400)
    X[weights == 0] = np.finfo(dtype).max
    weighted = GaussianMixture(**start_from(*start)).fit(X, sample_weight=weights)
    repeated = GaussianMixture(**start_from(*start)).fit(X.repeat(weights, axis=0))
    assert_close(parameters(weighted), parameters(repeated), 1e-9 if dtype is np.float64 else 1e-2)
    assert np.abs(make(family).fit(X, sample_weight=weights).means_).max() < 20


@both_dtypes
def test_a_far_row_among_many_changes_no_other_result(dtype):
    model, X = make("diag").fit(B.astype(dtype)), np.tile(B.astype(dtype), (6000, 1))
    expected = model.predict_proba(X)
    X[1_700_001], expected[1_700_001] = np.finfo(dtype).max / 4, 0.5
    found = model.predict_proba(X)
    assert found[1_700_001].sum() == 1
    found[1_700_001] = 0.5
    assert_close([found], [expected], 1e-5)
