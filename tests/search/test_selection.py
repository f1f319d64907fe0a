import numpy as np
import pandas as pd
import pytest

from fastgmm import GaussianMixture, GaussianMixtureIC
from tests.helpers import fit_quietly, problem, public_data, two_groups


@pytest.mark.parametrize("seed", range(10))
def test_published_choices(seed):
    faithful, thyroid = public_data("faithful"), public_data("thyroid")
    model = GaussianMixtureIC(random_state=seed).fit(faithful)
    assert model.best_params_ == {"n_components": 3, "covariance_type": "tied"}
    assert model.bic(faithful) <= 2314.3165
    assert model.fit(thyroid).degenerate_components_ == {}
    assert model.bic(thyroid) <= 4777.9


@pytest.mark.parametrize("criterion", ["bic", "icl", "aic"])
def test_the_table_agrees_with_the_winner(criterion):
    X = pd.DataFrame(two_groups(), columns=["a", "b"])
    model = fit_quietly(GaussianMixtureIC(range(1, 4), criterion=criterion, random_state=0), X)
    results, best = pd.DataFrame(model.results_), model.best_estimator_
    assert len(results) == 12
    assert results[criterion].idxmin() == model.best_index_
    assert results[criterion][model.best_index_] == pytest.approx(getattr(best, criterion)(X))
    np.testing.assert_array_equal(model.predict_proba(X), best.predict_proba(X))


def test_clear_losers_are_dropped_on_samples_and_marked():
    X, _ = problem(300_000, 8, 8, "full", spread=6)
    model = GaussianMixtureIC(range(1, 13), random_state=0).fit(X)
    assert model.best_params_["n_components"] == 8
    results = pd.DataFrame(model.results_)
    assert results.status[model.best_index_] == "finished"
    assert ((results.status == "finished") == (results.n_rows == len(X))).all()
    assert (results.status == "dropped").sum() > 40


@pytest.mark.parametrize("criterion", ["bic", "icl", "aic"])
@pytest.mark.parametrize("seed", range(3))
def test_no_estimate_lies_below_the_winner(criterion, seed):
    X, _ = problem(100_000, 2 + seed, 3, "full", seed, spread=4)
    weights = np.random.default_rng(0).exponential(size=len(X)) if seed else None
    model = GaussianMixtureIC(range(1, 7), criterion=criterion, random_state=seed)
    results = fit_quietly(model, X, sample_weight=weights).results_
    assert "dropped" in results["status"]
    assert np.argmin(results[criterion]) == model.best_index_


def test_estimates_are_near_the_figures_on_all_rows():
    X, _ = problem(200_000, 10, 3, "full", spread=6)
    model = GaussianMixtureIC(3, random_state=0).fit(X)
    results = pd.DataFrame(model.results_).query("status == 'dropped'")
    assert len(results) >= 2
    for family, estimate in zip(results.covariance_type, results.bic, strict=True):
        exact = GaussianMixture(3, covariance_type=family, random_state=0).fit(X).bic(X)
        assert estimate == pytest.approx(exact, abs=500)


def test_a_cluster_too_rare_for_the_samples_is_counted():
    X, _ = problem(1_000_000, 3, 3, "full", spread=9)
    X[:20] = 60 + np.random.default_rng(0).normal(size=(20, 3))
    model = GaussianMixtureIC(range(1, 7), random_state=0).fit(X)
    assert np.sort(model.weights_) * len(X) == pytest.approx([20, *[333_327] * 3], rel=0.02)


@pytest.mark.parametrize("seed", range(5))
def test_rounding_does_not_add_components(seed):
    X = np.round(2 * np.random.default_rng(seed).normal(size=(500, 2)))
    assert GaussianMixtureIC(random_state=seed).fit(X).best_params_["n_components"] == 1


def test_candidates_that_cannot_be_fitted_do_not_stop_the_rest():
    X = np.round(two_groups()[184:216])
    model = fit_quietly(GaussianMixtureIC(range(1, 20), reg_covar=0, random_state=0), X)
    assert model.results_["n_components"].max() == 8
    assert set(model.results_["status"]) == {"finished", "failed"}
    assert np.isinf(model.results_["bic"][model.results_["status"] == "failed"]).all()


@pytest.mark.parametrize(
    "params", [{"n_components": []}, {"covariance_type": ["x"]}, {"criterion": "dic"}]
)
def test_bad_parameters_are_named(params):
    with pytest.raises(ValueError, match=next(iter(params))):
        GaussianMixtureIC(**params).fit(two_groups())


def test_a_dependent_column_does_not_add_components():
    B = two_groups()
    model = fit_quietly(GaussianMixtureIC(random_state=0), np.c_[B, B.sum(axis=1)])
    assert model.best_params_ == {"n_components": 2, "covariance_type": "tied"}


@pytest.mark.parametrize("n", [10, 15])
def test_a_handful_of_rows_is_not_memorised(n):
    tables = np.random.default_rng(0).normal(size=(10, n, 2))
    assert max(fit_quietly(GaussianMixtureIC(random_state=0), X).weights_.size for X in tables) <= 3


def test_weights_that_sum_to_one_are_refused():
    with pytest.raises(ValueError, match="sample_weight sums to 1,"):
        GaussianMixtureIC().fit(two_groups(), sample_weight=np.full(400, 1 / 400))


@pytest.mark.parametrize("seed", range(4))
def test_a_few_wild_rows_do_not_decide_the_family(seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(100_000, 3)) + 6 * rng.integers(3, size=(100_000, 1))
    X = X @ [[1, 0.8, 0], [0, 0.6, 0.5], [0, 0, 1]]
    X[rng.choice(len(X), 20, replace=False)] = 200 * rng.normal(size=(20, 3))
    model = GaussianMixtureIC(random_state=seed).fit(X)
    assert model.best_params_ == {"n_components": 4, "covariance_type": "full"}


@pytest.mark.parametrize("seed", range(3))
def test_rare_clusters_are_not_left_under_one_broad_component(seed):
    sizes = [300_000] * 3 + [180, 120, 60]
    means = 15 * np.r_[np.eye(3), -np.eye(3)].repeat(sizes, axis=0)
    X = means + np.random.default_rng(seed).normal(size=means.shape)
    model = GaussianMixtureIC(random_state=seed).fit(X)
    assert np.sort(model.weights_) * len(X) == pytest.approx(sorted(sizes), abs=1)
    assert np.argmin(model.results_["bic"]) == model.best_index_


@pytest.mark.parametrize("seed", range(6))
def test_outliers_that_were_adopted_keep_their_components(seed):
    rng = np.random.default_rng(3)
    X = rng.normal(size=(40_000, 2)) + 6 * rng.normal(size=(6, 2))[rng.integers(6, size=40_000)]
    X[[5, 500, 5000], [0, 0, 1]] = 1000
    model = fit_quietly(
        GaussianMixtureIC(range(1, 9), covariance_type="tied", random_state=seed), X
    )
    assert model.covariances_.diagonal().max() < 3


@pytest.mark.parametrize("seed", [42, 124])
def test_a_trial_that_rounding_breaks_does_not_end_the_choice(seed):
    rng, n = np.random.default_rng(seed), 25_000
    mixing = rng.normal(size=(5, 5)) * np.r_[6, 3, [0.3] * 3][:, None]
    X = rng.normal(size=(n, 5)) @ mixing
    X = np.c_[X, np.zeros(n), (rng.random(n) < 0.002) * rng.lognormal(3, 2, n)].astype(np.float32)
    model = GaussianMixtureIC(range(1, 5), covariance_type="full", random_state=seed)
    assert np.isfinite(fit_quietly(model, X).score(X))
