"""Every K, family, seed and estimator maximises one likelihood, which `score` and `bic` report."""

import warnings
from functools import cache

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

from benchmarks import hard_cases as cases
from fastgmm import GaussianMixtureIC
from tests import reference
from tests.helpers import assert_close, every_family, parameters, problem, public_data
from tests.search.variants import every_form, fitted, variants

COLUMNS = ["acidity", "galaxies", "stamps", "snapper"]
TABLES = [*COLUMNS, "faithful", "iris", "thyroid", "diabetes_rrcov"]
TABLES += [f"tables/{name}" for name in ("articles", "carcinoma", "crabs", "djia_returns")]
TABLES += ["tables/doctor_visits", "tables/penguins"]
every_table = pytest.mark.parametrize("name", TABLES)


@cache
def table(name):
    return public_data(name).dropna().to_numpy(float)


def choose(X, seed, *arguments, **params):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", ".*largest")
        return GaussianMixtureIC(*arguments, random_state=seed, **params).fit(X)


@cache
def chosen(name):
    return choose(table(name), 0, range(1, 7), covariance_type=["full", "diag"])


@cache
def alone(name, k, family):
    return fitted(table(name), k, 0, family)


# Criteria compare.


@every_table
def test_the_winner_has_the_lowest_bic(name):
    X, model = table(name), chosen(name)
    assert model.bic(X) == pytest.approx(model.results_["bic"].min(), abs=1e-3)
    rivals = [alone(name, k, family).bic(X) for k in range(1, 7) for family in ("full", "diag")]
    assert model.bic(X) <= min(rivals) + 1


@every_table
def test_a_finished_candidate_is_the_model_fitted_alone(name):
    results = chosen(name).results_
    finished = np.flatnonzero(results["status"] == "finished")
    assert len(finished)
    for at in finished:
        model = alone(name, int(results["n_components"][at]), str(results["covariance_type"][at]))
        assert results["bic"][at] == pytest.approx(model.bic(table(name)), abs=2)  # one nat


@every_table
@pytest.mark.parametrize("family", ["full", "diag"])
def test_one_more_component_never_fits_worse(name, family):
    X = table(name)
    totals = [len(X) * alone(name, k, family).score(X) for k in range(1, 7)]
    assert np.diff(totals).min() > -1


@pytest.mark.parametrize("name", COLUMNS)
@pytest.mark.parametrize("k", [2, 4, 6])
def test_in_one_column_full_diag_and_spherical_agree(name, k):
    X = table(name)[:, :1]
    bics = [fitted(X, k, 0, family).bic(X) for family in ("full", "diag", "spherical")]
    assert np.ptp(bics) < 0.01


@pytest.mark.parametrize("name", ["tables/djia_returns", "tables/articles", "stamps"])
def test_neither_seed_nor_order_nor_unit_chooses_k(name):
    found = []
    for seed in range(5):
        X, unit = np.random.default_rng(seed).permutation(table(name)), 100.0 ** (seed - 2)
        model = choose(unit * X, seed, range(1, 8))
        found.append((model.bic(unit * X) - 2 * X.size * np.log(unit), len(model.weights_)))
    least, best_k = min(found)
    # About one seed in twenty may differ.
    assert sum(k != best_k and bic > least + 2 for bic, k in found) <= 1, found


@every_form
@pytest.mark.parametrize("shape", [(25, 6, 10), (40, 3, 8)])
def test_a_loop_over_bic_is_not_won_by_tiny_components(shape, form):
    for X, _, seed in variants(cases.thin_and_few, form, *shape, count=1):
        sizes = [*range(1, 9), 15, 30]
        assert min(sizes, key=lambda k: fitted(X, k, seed).bic(X)) == shape[1]


@every_form
@pytest.mark.parametrize(("n", "share"), [(5000, 0.3), (1000, 0.5), (25_000, 0.03)])
def test_a_flag_that_says_nothing_adds_no_component(n, share, form):
    for X, _, seed in variants(cases.idle_flag, form, n, share, count=1):
        assert choose(X, seed).best_params_["n_components"] == 3


@pytest.mark.parametrize("seed", range(8))
def test_three_clusters_are_counted_where_two_do_not_beat_one(seed):
    X, _ = cases.telling_column(np.random.default_rng(seed), 2000, 3, 20, 10)
    assert len(choose(X, seed, range(1, 4), covariance_type="full").weights_) == 3


@pytest.mark.parametrize("sizes", [range(1, 4), [4, 2]])
def test_choosing_k_warns_when_the_largest_wins(sizes):
    X = np.random.default_rng(0).normal(size=(900, 1)) + 10 * (np.arange(900) % 6)[:, None]
    with pytest.warns(Warning, match="largest"):
        GaussianMixtureIC(sizes, random_state=0).fit(X)
    assert len(GaussianMixtureIC(range(1, 8), random_state=0).fit(X).weights_) == 6


# A fit is maximum likelihood, or says where it is not.


@every_family
@pytest.mark.parametrize(("n", "d", "k"), [(300, 1, 2), (2000, 6, 4), (40_000, 3, 3)])
@pytest.mark.parametrize("unit", [1e-6, 1e5])
def test_an_unconstrained_fit_is_a_stationary_point(family, n, d, k, unit):
    rng = np.random.default_rng(n)
    X = rng.normal(size=(n, d))
    X[:, 0] += 5 * rng.integers(k, size=n)
    model = fitted(unit * X, k, 0, family)
    assert not model.floors_.any()
    assert not model.shrinkage_.any()
    # In these units, the gradient's own sampling error is the root of a component's rows.
    assert np.abs(unit * model.mean_gradient(unit * X)).max() < 0.1 * np.sqrt(n / k)
    own = model.weights_, model.means_ / unit, model.covariances_ / unit**2
    assert_close(own, reference.em_step(X, *own, family), 0.1 / np.sqrt(n / k))


@every_family
def test_one_component_has_the_moments_of_the_rows(family):
    X = problem(200, 5, 3, family)[0]
    expected = reference.maximise(X, np.ones((200, 1)), family)
    assert_close(parameters(fitted(X, 1, 0, family)), expected, 1e-12)


@pytest.mark.parametrize("family", ["full", "diag"])
@pytest.mark.parametrize("step", [1e-3, 1, 250])
def test_a_floor_that_binds_is_reported_by_component_and_column(family, step):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 3))
    X[1000:, 0] += 20
    X[:, 2] = step * np.r_[np.full(1000, 4), rng.binomial(16, 0.5, 1000)]
    model = fitted(X, 2, 0, family)
    order = model.means_[:, 0].argsort()
    np.testing.assert_allclose(model.floors_[order], [[0, 0, step**2 / 4], [0, 0, 0]])
    matrices = reference.as_matrices(model.covariances_, family, 2, 3)
    assert matrices[order[0], 2, 2] == pytest.approx(step**2 / 4)
    assert not model.shrinkage_.any()


@pytest.mark.parametrize(("family", "few"), [("full", 15), ("diag", 5)])
def test_shrinkage_is_reported_for_the_component_that_lacks_rows(family, few):
    X, labels = cases.rare_and_far(np.random.default_rng(0), 1000, 10, few)
    model = fitted(X, 3, 0, family)
    assert np.flatnonzero(model.shrinkage_).tolist() == [model.weights_.argmin()]
    assert 0 < model.shrinkage_.max() < 1
    np.testing.assert_allclose(model.means_[model.weights_.argmin()], X[labels == 2].mean(axis=0))


@every_form
@pytest.mark.parametrize(("n", "k", "d"), [(400, 8, 60), (100, 10, 12)])
def test_few_rows_for_each_component_still_generalise(n, k, d, form):
    for X, _, seed in variants(cases.blobs, form, 3 * n, k, d, 3, count=1):
        seen, new = X[::3], X[1::3]
        assert fitted(seen, k, seed).score(new) > fitted(seen, 1, seed).score(new)
