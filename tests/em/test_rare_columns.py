"""Columns that few rows observe."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastgmm import GaussianMixture, GaussianMixtureIC, batches
from fastgmm.data import coverage
from tests.helpers import every_family, fit_quietly, punctured, start_from


def clusters(n, d=3, seed=0):
    rng = np.random.default_rng(seed)
    labels = rng.integers(3, size=n)
    return rng.normal(size=(n, d)) + rng.normal(size=(n, 1)) + 12 * labels[:, None], labels


def fit(X, family="full", k=3, **kwargs):
    model = GaussianMixture(k, covariance_type=family, missing="marginalize", random_state=0)
    return fit_quietly(model, X, **kwargs)


@every_family
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_each_cluster_gets_its_own_values(family, dtype):
    X, _ = clusters(200_000)
    X[300:, 2] = np.nan
    assert_allclose(np.sort(fit(X.astype(dtype), family).means_[:, 2]), [0, 12, 24], atol=0.5)


def test_one_component_has_the_closed_form_of_a_monotone_pattern():
    X, _ = clusters(100_000, 4)
    X[(X[:, 0] < 20) | (np.arange(len(X)) % 100 > 0), 2:] = np.nan
    seen = X[~np.isnan(X[:, 2])]
    design = np.c_[np.ones(len(seen)), seen[:, :2]]
    coefficients = np.linalg.lstsq(design, seen[:, 2:])[0]
    slopes, residual = coefficients[1:], np.cov((seen[:, 2:] - design @ coefficients).T, bias=True)
    cross = slopes.T @ np.cov(X[:, :2].T, bias=True)
    model = fit(X, k=1)
    assert_allclose(model.means_[0, 2:], np.r_[1, X[:, :2].mean(axis=0)] @ coefficients, 1e-4)
    assert_allclose(model.covariances_[0, 2:], np.c_[cross, residual + cross @ slopes], 1e-3)


@every_family
@pytest.mark.parametrize("pattern", ["together", "nested", "apart"])
def test_long_plain_em_finds_nothing_more(family, pattern):
    X, _ = clusters(20_000, 4)
    X = punctured(X, 0.05)
    luck = np.random.default_rng(1).random((len(X), 2 if pattern == "apart" else 1))
    X[:, 2:][luck > ([0.04, 0.01] if pattern == "nested" else [0.01, 0.01])] = np.nan
    weights = np.random.default_rng(2).integers(3, size=len(X))
    model = fit(X, family, sample_weight=weights)
    start = start_from(model.weights_, model.means_, model.covariances_, family)
    plain = GaussianMixture(**start, solver="em", tol=0, max_iter=100, missing="marginalize")
    fit_quietly(plain, X, sample_weight=weights)
    gain = plain.score(X, sample_weight=weights) - model.score(X, sample_weight=weights)
    assert gain * len(X) < 1.5


def test_a_stream_and_a_bounded_sample_of_rare_rows(monkeypatch):
    monkeypatch.setattr(coverage, "_RARE_ROWS", 600)
    X, _ = clusters(700_000)
    X[np.arange(len(X)) % 300 > 0, 2] = np.nan
    for rows in X, batches(lambda: iter(np.array_split(X, 9))):
        model = fit(rows, "diag")
        assert_allclose(np.sort(model.means_[:, 2]), [0, 12, 24], atol=0.4)
        assert_allclose(model.covariances_[:, 2], 2, rtol=0.3)


@pytest.mark.parametrize("kind", ["constant", "flag", "copy", "few"])
@every_family
def test_awkward_rare_columns_leave_the_clusters_alone(kind, family):
    X, labels = clusters(50_000)
    X[:, 2] = {"constant": 7.0, "flag": X[:, 0] % 1 < 0.3, "copy": 2 * X[:, 0]}.get(kind, X[:, 2])
    X[12 if kind == "few" else 300 :, 2] = np.nan
    model = fit(X, family)
    assert_allclose(np.sort(model.weights_), np.sort(np.bincount(labels)) / len(X), atol=1e-3)
    assert np.isfinite(model.score(X))


def test_the_choice_of_k_fits_them_too():
    X, _ = clusters(100_000)
    X[300:, 2] = np.nan
    model = GaussianMixtureIC(range(1, 5), missing="marginalize", random_state=0).fit(X)
    assert_allclose(np.sort(model.means_[:, 2]), [0, 12, 24], atol=0.5)


@pytest.mark.parametrize("seed", [0, 1, 3, 4, 5, 6, 7])
def test_few_complete_rows_are_not_fitted_exactly(seed):
    rng = np.random.default_rng(seed)
    labels, mixing = rng.integers(3, size=6000), rng.normal(size=(8, 8))
    mixing *= np.r_[6, 3, [0.3] * 6][:, None]
    X = 4 * rng.normal(size=(3, 8))[labels] + rng.normal(size=(6000, 8)) @ mixing
    X, unseen = X[:4000], X[4000:]
    X[:, :7][rng.random((4000, 7)) < 0.3] = X[80:, 7] = np.nan
    model = GaussianMixture(3, missing="marginalize", random_state=seed)
    assert fit_quietly(model, X).score(unseen) > -40
