"""The defaults find the best known optimum."""

import numpy as np
import pytest

from fastgmm import GaussianMixture
from tests.helpers import every_family, problem, public_data

# Total log-likelihoods printed by R's mclust 6.1, less half a unit in the last place.
PUBLISHED = [
    ("faithful", "tied", 3, -1126.3265),
    ("iris", "full", 1, -379.91465),
    ("iris", "full", 3, -180.18585),
    ("iris", "tied", 3, -256.35475),
    ("iris", "diag", 3, -307.18085),
    ("iris", "spherical", 3, -384.31685),
    ("diabetes_rrcov", "full", 3, -2936.85),
    ("thyroid", "diag", 3, -2303.05),
    ("galaxies", "full", 3, -203.17925),
    ("acidity", "tied", 2, -185.94935),
    ("stamps", "full", 3, 1516.55),
    ("hemophilia", "full", 2, 77.0285),
    ("snapper", "full", 4, -489.285),
]
# Mean log-likelihoods of EM from the true labels, on the sets of Fränti and colleagues.
LABELLED = [
    ("s1", 15, -25.99959),
    ("s2", 15, -26.39481),
    ("s3", 15, -26.56842),
    ("a1", 20, -20.32082),
    ("unbalance", 8, -20.5088),
]


@pytest.mark.parametrize(("name", "family", "k", "published"), PUBLISHED)
def test_published_likelihoods_are_reached(name, family, k, published):
    X = public_data(name) / (1000 if name == "galaxies" else 1)
    for seed in range(10):
        model = GaussianMixture(k, covariance_type=family, random_state=seed).fit(X)
        assert model.score(X) * len(X) >= published


def count_hits(X, k, reference):
    fits = (GaussianMixture(k, random_state=seed).fit(X) for seed in range(10))
    return sum(fit.score(X) > reference - 0.002 for fit in fits)


def test_labelled_sets_reach_their_reference():
    assert sum(count_hits(public_data(f"sipu_{name}"), *rest) for name, *rest in LABELLED) >= 49


def test_sets_with_many_clusters_reach_their_reference():
    hits = 0
    for seed, (k, rows) in enumerate([(50, 150), (50, 600), (100, 100), (100, 200), (100, 500)]):
        rng = np.random.default_rng(seed)
        cells = rng.choice(144, k, replace=False)
        means = 5.5 * np.c_[cells // 12, cells % 12] + rng.uniform(-0.7, 0.7, (k, 2))
        labels = rng.choice(k, k * rows, p=rng.dirichlet(np.full(k, 8.0)))
        shapes = np.eye(2) + 0.2 * rng.normal(size=(k, 2, 2))
        X = means[labels] + np.einsum("ni,nij->nj", rng.normal(size=(k * rows, 2)), shapes[labels])
        hits += count_hits(X, k, GaussianMixture(k, means_init=means).fit(X).score(X))
    assert hits >= 49


@every_family
@pytest.mark.parametrize("d", [3, 40])
def test_sorted_rows_do_no_harm(family, d):
    X, (_, means, *_) = problem(120_000, d, 6, family, spread=5)
    best = GaussianMixture(6, covariance_type=family, means_init=means).fit(X).score(X)
    for rows in X, X[np.argsort(np.arange(len(X)) % 6, kind="stable")]:
        assert (
            GaussianMixture(6, covariance_type=family, random_state=0).fit(rows).score(X)
            > best - 0.002
        )


@every_family
@pytest.mark.parametrize("seed", range(3))
def test_a_rare_distant_cluster_is_found(family, seed):
    X, _ = problem(2_000_000, 4, 3, family, seed, spread=8)
    rare = (
        np.random.default_rng(seed).choice(len(X), 200, replace=False) if seed else np.arange(200)
    )
    X[rare] = 25 + np.random.default_rng(0).normal(size=(200, 4))
    labels = GaussianMixture(4, covariance_type=family, random_state=seed).fit_predict(X)
    assert np.flatnonzero(labels == labels[rare[0]]).tolist() == sorted(rare)


@every_family
def test_accelerated_em_never_falls_and_needs_fewer_passes(family):
    X, (_, means, *_) = problem(3000, 2, 3, family, seed=3, spread=2.5)
    fits = [
        GaussianMixture(
            3, covariance_type=family, means_init=means, solver=solver, max_iter=20_000
        ).fit(X)
        for solver in ("auto", "em")
    ]
    assert np.diff(fits[0].lower_bounds_).min() > -1e-9
    assert fits[0].n_iter_ < fits[1].n_iter_ / 2
    assert fits[0].score(X) > fits[1].score(X) - 1e-4
