"""Clusters that show only once the columns' correlations are allowed for."""

import numpy as np
import pytest
from sklearn.datasets import load_sample_image
from sklearn.feature_extraction.image import extract_patches_2d
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture as ScikitLearnMixture

from fastgmm import GaussianMixture, fit_groups
from tests.helpers import both_dtypes, fit_quietly


def with_factors(n, d, k, seed, shared=True):
    """Unit clusters about 8 apart, hidden behind three factors that are far wider."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(k, size=n)
    X = rng.normal(size=(n, d)) + rng.normal(size=(k, d))[labels] * np.sqrt(30 / d)
    loadings = 3 * rng.normal(size=(k, 3, d))
    return X + np.einsum(
        "nf,nfd->nd", rng.normal(size=(n, 3)), loadings[labels * (not shared)]
    ), labels


@pytest.mark.parametrize("family", ["full", "tied"])
@pytest.mark.parametrize(("n", "d"), [(3000, 20), (25_000, 30), (30_000, 64)])
@both_dtypes
def test_common_factors_do_not_hide_the_clusters(family, n, d, dtype):
    for seed in range(3):
        X, labels = with_factors(n, d, 4, seed)
        X = (X * np.geomspace(1e-3, 1e3, d)).astype(dtype)
        model = GaussianMixture(4, covariance_type=family, random_state=seed)
        assert adjusted_rand_score(model.fit_predict(X), labels) > 0.95


@pytest.mark.parametrize("seed", range(3))
def test_clusters_with_factors_of_their_own_are_told_apart(seed):
    X, labels = with_factors(50_000, 30, 8, seed, shared=False)
    assert adjusted_rand_score(GaussianMixture(8, random_state=seed).fit_predict(X), labels) > 0.99


@pytest.mark.parametrize("family", ["full", "tied"])
def test_groups_that_share_their_passes_find_them_too(family):
    tables, labels = zip(*(with_factors(2000, 16, 3, seed) for seed in range(20)), strict=True)
    template = GaussianMixture(3, covariance_type=family, random_state=0)
    fits = fit_groups(template, np.concatenate(tables), np.arange(20).repeat(2000))
    scores = [adjusted_rand_score(fits[g].predict(tables[g]), labels[g]) for g in range(20)]
    assert np.sort(scores)[1] > 0.95


def test_image_patches_are_fitted_as_well_as_by_scikit_learn():
    grey = load_sample_image("china.jpg").mean(axis=2)
    grey += np.random.default_rng(0).uniform(-0.5, 0.5, grey.shape)
    X = extract_patches_2d(grey, (6, 6), max_patches=30_000, random_state=0).reshape(-1, 36)
    ours, theirs = (kind(4, random_state=0) for kind in (GaussianMixture, ScikitLearnMixture))
    assert ours.fit(X).score(X) > fit_quietly(theirs, X).score(X) - 0.02
