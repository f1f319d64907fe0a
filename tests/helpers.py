"""Data and models that many tests share."""

import os
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score

from fastgmm import GaussianMixture
from fastgmm.data.batch import WEIGHTS
from fastgmm.data.source import Request
from tests import reference

ROOT = Path(__file__).parent.parent
every_family = pytest.mark.parametrize("family", reference.FAMILIES)
both_dtypes = pytest.mark.parametrize("dtype", [np.float64, np.float32])
B_LABELS = np.repeat([0, 1], 200)


def two_groups(seed=0):
    """400 x 2 standard normal rows, with 8 added to the last 200."""
    return np.random.default_rng(seed).normal(size=(400, 2)) + 8 * B_LABELS[:, None]


def problem(n, d, k, family, seed=0, spread=2.0):
    """Rows from overlapping clusters, and a model near them, as `reference` takes it."""
    rng = np.random.default_rng(seed)
    means = rng.normal(size=(k, d)) * spread / np.sqrt(d)
    X = means[np.arange(n) % k] + rng.normal(size=(n, d))
    roots = np.eye(d) + 0.3 * rng.normal(size=(k, d, d)) / np.sqrt(d)
    full = roots @ roots.swapaxes(1, 2) + 0.2 * np.eye(d)
    diag = full.diagonal(0, 1, 2).copy()
    covariances = {"full": full, "tied": full[0], "diag": diag, "spherical": diag[:, 0]}
    return X, (rng.dirichlet(np.full(k, 20.0)), means, covariances[family], family)


def punctured(X, share, seed=0):
    """Return the rows with a share of their cells missing at random."""
    return np.where(np.random.default_rng(seed).random(X.shape) < share, np.nan, X).astype(X.dtype)


def weighted(weights):
    return Request({} if weights is None else {WEIGHTS: weights})


def start_from(weights, means, covariances, family):
    return {
        "n_components": len(weights),
        "covariance_type": family,
        "weights_init": weights,
        "means_init": means,
        "precisions_init": reference.invert(covariances, family),
    }


def fit_quietly(estimator, X, **kwargs):
    """Fit where a warning about convergence or degeneracy is beside the point."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        return estimator.fit(X, **kwargs)


def textbook(X, model, max_iter=1, sample_weight=None, **params):
    """Run exactly `max_iter` iterations of plain EM from `model`."""
    params = {"solver": "em", "tol": 0, "reg_covar": 0, "max_iter": max_iter} | params
    estimator = GaussianMixture(**start_from(*model), **params)
    return fit_quietly(estimator, X, sample_weight=sample_weight)


def parameters(estimator):
    return estimator.weights_, estimator.means_, estimator.covariances_


def assert_close(actual, expected, tolerance):
    for mine, theirs in zip(actual, expected, strict=True):
        np.testing.assert_allclose(mine, theirs, rtol=tolerance, atol=tolerance)


def same_partition(labels, others):
    return adjusted_rand_score(labels, others) == 1


def public_data(name):
    """Read a public data set. Their licences keep them out of the repository."""
    path = ROOT.parent / "shared" / "data" / f"{name}.csv"
    if not path.exists():
        # These tests hold the published likelihoods, so CI must not pass without them.
        stop = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        stop(f"public data set {name} is not in ../shared/data")
    return pd.read_csv(path).select_dtypes("number").drop(columns="label", errors="ignore")
