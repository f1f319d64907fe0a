"""What `GaussianMixture` adds to scikit-learn's class."""

import copy

import numpy as np
import pytest
import scipy.special

from fastgmm import GaussianMixture
from tests import reference
from tests.helpers import (
    assert_close,
    both_dtypes,
    every_family,
    fit_quietly,
    parameters,
    problem,
    start_from,
    textbook,
    two_groups,
)


@every_family
def test_mean_gradient_matches_finite_differences_and_vanishes_at_convergence(family):
    X, (weights, means, covariances, _) = problem(400, 3, 2, family, spread=4)
    row_weights = np.random.default_rng(0).random(400)

    def total(shift):
        return row_weights @ reference.log_densities(X, weights, means + shift, covariances, family)

    steps = 1e-5 * np.eye(6).reshape(6, 2, 3)
    expected = np.reshape([(total(step) - total(-step)) / 2e-5 for step in steps], (2, 3))
    model = GaussianMixture.from_parameters(weights, means, covariances, family)
    np.testing.assert_allclose(model.mean_gradient(X, row_weights), expected, atol=1e-6)
    converged = textbook(X, (weights, means, covariances, family), max_iter=2000)
    assert np.abs(converged.mean_gradient(X)).max() < 1e-6


@every_family
def test_criteria_count_weights_as_rows(family):
    X, model = problem(300, 4, 3, family)
    fitted, weights = GaussianMixture.from_parameters(*model), np.arange(300) % 3
    entropy = scipy.special.entr(reference.responsibilities(X, *model)).sum()
    assert fitted.icl(X) == pytest.approx(fitted.bic(X) + 2 * entropy, rel=1e-12)
    for method in fitted.aic, fitted.bic, fitted.icl, fitted.score:
        assert method(X, sample_weight=weights) == pytest.approx(method(X.repeat(weights, axis=0)))


@every_family
@both_dtypes
@pytest.mark.parametrize("solver", ["auto", "em"])
def test_results_are_bit_identical_for_any_n_jobs(family, dtype, solver):
    X = problem(40_000, 19, 4, family, spread=5)[0].astype(dtype)
    results = []
    for n_jobs in 1, 2, 7, -1:
        model = GaussianMixture(
            4, covariance_type=family, solver=solver, random_state=0, n_jobs=n_jobs
        ).fit(X)
        results.append(
            [*parameters(model), model.lower_bounds_, model.predict_proba(X), model.icl(X)]
        )
    for other in results[1:]:
        assert_close(other, results[0], 0)


@every_family
def test_samples_have_the_models_moments_in_random_order(family):
    _, model = problem(1, 3, 2, family, spread=9)
    fitted = GaussianMixture.from_parameters(*model)
    X, labels = fitted.sample(300_000, random_state=0)
    assert_close(reference.maximise(X, np.eye(2)[labels], family), model[:3], 0.02)
    assert labels[:2000].mean() == pytest.approx(model[0][1], abs=0.05)
    np.testing.assert_array_equal(fitted.sample(9, 1)[0], fitted.sample(9, 1)[0])
    assert not np.array_equal(fitted.sample(9)[0], fitted.sample(9)[0])


@pytest.mark.parametrize(
    "params",
    [
        {"n_components": 0},
        {"n_components": 2.5},
        {"covariance_type": "Full"},
        {"tol": -1},
        {"tol": "tight"},
        {"reg_covar": np.nan},
        {"max_iter": -1},
        {"n_init": 0},
        {"init_params": "pca"},
        {"random_state": "seed"},
        {"warm_start": "yes"},
        {"verbose": -1},
        {"verbose_interval": 0},
        {"solver": "sgd"},
        {"n_jobs": 0},
        {"callback": 3},
    ],
    ids=str,
)
def test_bad_parameters_are_named(params):
    with pytest.raises(ValueError, match=f"The '{next(iter(params))}' parameter must be"):
        GaussianMixture(**params).fit(two_groups())


def test_a_failed_fit_leaves_the_earlier_one():
    X = two_groups()
    model = GaussianMixture(2, random_state=0, warm_start=True).fit(X)
    before = copy.deepcopy(vars(model))
    for params, bad in [
        ({}, np.ones((9, 3))),
        ({}, X * np.nan),
        ({"reg_covar": 0}, np.ones((9, 2))),
        ({"n_components": 3}, X),
    ]:
        with pytest.raises(ValueError, match=r"features|NaN|ill-defined|warm_start"):
            model.set_params(**params).fit(bad)
        np.testing.assert_equal(vars(model.set_params(reg_covar="auto", n_components=2)), before)


@both_dtypes
def test_attributes_set_by_hand_are_used(dtype):
    X, model = problem(50, 3, 2, "full")
    X = X.astype(dtype)
    fitted = textbook(X, model)
    fitted.means_[0] += 1
    expected = reference.log_densities(X, *parameters(fitted), "full")
    assert_close([fitted.score_samples(X)], [expected], 1e-4)

    blank = GaussianMixture(2)
    blank.weights_, blank.means_, blank.covariances_ = parameters(fitted)
    blank.precisions_cholesky_ = np.linalg.cholesky(np.linalg.inv(fitted.covariances_))  # lower
    assert_close([blank.score_samples(X)], [expected], 1e-4)


def test_a_float32_fit_is_resumed_in_float64():
    X, model = problem(500, 3, 2, "full")
    X = X.astype(np.float32)
    resumed = fit_quietly(textbook(X, model, max_iter=3, warm_start=True), X)
    assert_close(parameters(resumed), parameters(textbook(X, model, max_iter=6)), 0)


@every_family
@pytest.mark.parametrize("given", ["all", "means"])
def test_a_given_start_keeps_its_order(family, given):
    X, model = problem(3000, 4, 5, family, spread=14)
    start = start_from(*model)
    if given == "means":
        del start["weights_init"], start["precisions_init"]
    np.testing.assert_allclose(GaussianMixture(**start).fit(X).means_, model[1], atol=0.3)


def test_a_component_without_weight_is_never_predicted():
    model = GaussianMixture.from_parameters([1, 0], [[0], [100]], [1, 1], "spherical")
    assert model.predict_proba([[100]]).tolist() == [[1, 0]]


@pytest.mark.parametrize("stage", ["search", "em"])
def test_a_callback_sees_progress_and_can_stop_the_fit(stage):
    X, seen = problem(5000, 2, 3, "full")[0], []

    def callback(progress):
        seen.append(progress)
        return progress.stage == stage and progress.iteration == 2

    model = GaussianMixture(3, tol=0, random_state=0, callback=callback).fit(X)
    assert seen[-1][:2] == (stage, 2)
    assert all(progress.rows_per_second > 0 for progress in seen)
    assert (model.converged_, model.n_iter_) == (False, 2 if stage == "em" else 0)
    assert model.score(X) >= seen[-1].log_likelihood - 1e-9


def test_verbose_draws_a_bar_on_standard_error(capsys):
    model = GaussianMixture(2, verbose=2, verbose_interval=1).fit(two_groups())
    out, err = capsys.readouterr()
    assert out == ""
    assert "100%|" in err
    assert f"iteration {model.n_iter_}: log-likelihood {model.lower_bound_:.6g}" in err
    assert "rows/s" in err


def test_a_change_of_family_needs_a_new_fit():
    X = two_groups()
    model = GaussianMixture(2, covariance_type="tied").fit(X).set_params(covariance_type="diag")
    with pytest.raises(ValueError, match="fitted with covariance_type='tied'"):
        model.score(X)
    assert np.isfinite(model.fit(X).score(X))
