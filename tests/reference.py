"""A slow, obvious Gaussian mixture in NumPy and SciPy. It imports nothing of ours.

Covariances have scikit-learn's shapes.
"""

import numpy as np
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal

FAMILIES = ["full", "tied", "diag", "spherical"]


def as_matrices(covariances, family, k, d):
    if family in ("full", "tied"):
        return np.broadcast_to(covariances, (k, d, d))
    return np.array([np.diag(np.broadcast_to(variances, d)) for variances in covariances])


def invert(covariances, family):
    return np.linalg.inv(covariances) if family in ("full", "tied") else 1 / covariances


def log_terms(X, weights, means, covariances, family):
    pairs = zip(means, as_matrices(covariances, family, *means.shape), strict=True)
    columns = [np.atleast_1d(multivariate_normal(*pair).logpdf(X.astype(float))) for pair in pairs]
    return np.column_stack(columns) + np.log(weights)


def log_densities(X, *model):
    return logsumexp(log_terms(X, *model), axis=1)


def responsibilities(X, *model):
    return softmax(log_terms(X, *model), axis=1)


def distances(X, _weights, means, covariances, family):
    precisions = np.linalg.inv(as_matrices(covariances, family, *means.shape))
    gaps = X[:, None] - means
    return np.einsum("nki,kij,nkj->nk", gaps, precisions, gaps, optimize=True)


def maximise(X, shares, family):
    """The M-step, from (N, K) responsibilities times row weights."""
    X, counts = X.astype(float), shares.sum(axis=0)
    means = shares.T @ X / counts[:, None]
    full = np.array(
        [(r * (X - m).T) @ (X - m) / r.sum() for r, m in zip(shares.T, means, strict=True)]
    )
    covariances = {
        "full": full,
        "tied": np.average(full, axis=0, weights=counts),
        "diag": full.diagonal(0, 1, 2),
        "spherical": full.diagonal(0, 1, 2).mean(axis=1),
    }
    return counts / counts.sum(), means, covariances[family]


def em_step(X, weights, means, covariances, family, sample_weight=None):
    shares = responsibilities(X, weights, means, covariances, family)
    return maximise(X, shares if sample_weight is None else shares * sample_weight[:, None], family)
