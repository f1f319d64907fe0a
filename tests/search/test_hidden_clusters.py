"""Clusters that a k-means start, or a floor taken from the wrong rows, would lose."""

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from benchmarks import hard_cases as cases
from fastgmm import BayesianGaussianMixture, GaussianMixture, fit_groups
from tests.helpers import public_data
from tests.search.variants import agreement, every_form, fitted, in_other_units, variants


@every_form
@pytest.mark.parametrize("estimator", [GaussianMixture, BayesianGaussianMixture])
@pytest.mark.parametrize(
    ("family", "shape"),
    [("full", (3000, 2, 50, 100)), ("diag", (3000, 2, 50, 10)), ("full", (3000, 3, 20, 10))],
)
def test_one_telling_column_among_noise(estimator, family, shape, form):
    for table in variants(cases.telling_column, form, *shape):
        assert agreement(*table, family, estimator) > 0.9


@every_form
@pytest.mark.parametrize(
    ("case", "family", "arguments"),
    [
        (cases.telling_column, "diag", (1000, 2, 80, 10)),
        (cases.telling_column, "tied", (1000, 4, 20, 10)),
        (cases.telling_column, "diag", (30_000, 3, 40, 20)),
        (cases.principal_components, "full", (2000, 50)),
        (cases.principal_components, "diag", (600, 20)),
        (cases.parallel_flats, "full", (18_000, 6, 2, 200)),
        (cases.parallel_flats, "full", (12_000, 4, 10, 30)),
        (cases.parallel_flats, "full", (6000, 2, 30, 30)),
        (cases.parallel_flats, "full", (900, 3, 4, 100)),
        (cases.parallel_flats, "tied", (30_000, 3, 6, 50)),
        (cases.growing_widths, "full", (4000, 4, 30)),
        (cases.growing_widths, "diag", (30_000, 3, 300)),
        (cases.mostly_zero, "full", (100_000, 0.003)),
        (cases.mostly_zero, "full", (2000, 0.05)),
        (cases.sources_in_turn, "full", (10_000, 2)),
        (cases.sources_in_turn, "full", (65_536, 4)),
        (cases.sources_in_turn, "diag", (900, 3)),
        (cases.start_and_end, "full", (20_000, 1000)),
        (cases.start_and_end, "full", (1500, 3000)),
        (cases.start_and_end, "full", (50_000, 300)),
    ],
    ids=lambda value: getattr(value, "__name__", str(value)),
)
def test_the_clusters_are_found(case, family, arguments, form):
    for table in variants(case, form, *arguments):
        assert agreement(*table, family) > 0.9


@every_form
@pytest.mark.parametrize(("n", "d", "share"), [(300_000, 5, 0.005), (5000, 3, 0.03)])
def test_a_tight_cluster_inside_a_broad_one(n, d, share, form):
    for X, _, seed in variants(cases.tight_inside_broad, form, n, d, share):
        assert fitted(X, 3, seed).weights_.min() == pytest.approx(share, rel=0.1)


@every_form
@pytest.mark.parametrize(("n", "d"), [(2000, 1), (40_000, 6)])
def test_a_point_mass_in_the_middle_of_a_cluster(n, d, form):
    for X, _, seed in variants(cases.zeros_in_the_middle, form, n, d, 0.04):
        assert fitted(X, 3, seed).weights_.min() == pytest.approx(0.04, rel=0.1)


@pytest.mark.parametrize("seed", range(10))
def test_crabs_in_any_order_and_units(seed):
    rng = np.random.default_rng(seed)
    X, units = rng.permutation(public_data("tables/crabs")), 10 ** rng.uniform(-3, 3, 5)
    likelihood = fitted(X * units, 4, seed).score(X * units) + np.log(units).sum()
    assert len(X) * likelihood > -1224.5


@pytest.mark.parametrize(
    ("case", "family", "arguments"),
    [
        (cases.telling_column, "full", (3, 10, 10)),
        (cases.telling_column, "diag", (2, 30, 50)),
        (cases.parallel_flats, "full", (3, 2, 100)),
    ],
    ids=lambda value: getattr(value, "__name__", str(value)),
)
def test_fit_groups_finds_what_fit_finds(case, family, arguments):
    rng, k = np.random.default_rng(0), arguments[0]
    sizes = rng.integers(300, 700, 12)
    tables, labels = zip(*(case(rng, n, *arguments) for n in sizes), strict=True)
    tables = [in_other_units(X, rng) for X in tables]
    order, keys = rng.permutation(sizes.sum()), np.arange(12).repeat(sizes)
    model = GaussianMixture(k, covariance_type=family, random_state=0)
    fits = fit_groups(model, np.concatenate(tables)[order], keys[order])
    for key, X in enumerate(tables):
        assert adjusted_rand_score(labels[key], fits[key].predict(X)) > 0.9
        assert fits[key].score(X) == pytest.approx(fitted(X, k, 0, family).score(X), abs=1 / len(X))
