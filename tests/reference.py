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


def constrain(full, counts, family):
    return {
        "full": full,
        "tied": np.average(full, axis=0, weights=counts),
        "diag": full.diagonal(0, 1, 2),
        "spherical": full.diagonal(0, 1, 2).mean(axis=1),
    }[family]


def maximise(X, shares, family):
    """The M-step, from (N, K) responsibilities times row weights."""
    X, counts = X.astype(float), shares.sum(axis=0)
    means = shares.T @ X / counts[:, None]
    full = np.array(
        [(r * (X - m).T) @ (X - m) / r.sum() for r, m in zip(shares.T, means, strict=True)]
    )
    return counts / counts.sum(), means, constrain(full, counts, family)


def em_step(X, weights, means, covariances, family, sample_weight=None):
    shares = responsibilities(X, weights, means, covariances, family)
    return maximise(X, shares if sample_weight is None else shares * sample_weight[:, None], family)


def given_observed(x, means, matrices):
    """For one row with NaN: each component's log-density, filled row and gaps' covariance."""
    seen, gaps = ~np.isnan(x), np.isnan(x)
    for mean, matrix in zip(means, matrices, strict=True):
        inner, cross = matrix[np.ix_(seen, seen)], matrix[np.ix_(gaps, seen)]
        slopes, filled, spread = cross @ np.linalg.inv(inner), x.astype(float), 0 * matrix
        filled[gaps] = mean[gaps] + slopes @ (x - mean)[seen]
        spread[np.ix_(gaps, gaps)] = matrix[np.ix_(gaps, gaps)] - slopes @ cross.T
        z = (x - mean)[seen]
        yield (
            -(z @ np.linalg.solve(inner, z) + np.linalg.slogdet(2 * np.pi * inner)[1]) / 2,
            filled,
            spread,
        )


def with_gaps(X, weights, means, covariances, family):
    """Return (N, K) log terms, (N, K, D) filled rows and (N, K, D, D) conditional covariances."""
    matrices = as_matrices(covariances, family, *means.shape)
    rows = [list(zip(*given_observed(x, means, matrices), strict=True)) for x in X]
    terms, filled, spreads = (np.array(part) for part in zip(*rows, strict=True))
    return terms + np.log(weights), filled, spreads


def em_step_with_gaps(X, weights, means, covariances, family, sample_weight):
    terms, filled, spreads = with_gaps(X, weights, means, covariances, family)
    shares = softmax(terms, axis=1) * sample_weight[:, None]
    counts = shares.sum(axis=0)
    means = np.einsum("nk,nkd->kd", shares / counts, filled)
    z = filled - means
    full = np.einsum("nk,nkij->kij", shares / counts, z[..., None] * z[..., None, :] + spreads)
    return counts / counts.sum(), means, constrain(full, counts, family)


def imputed(X, *model):
    """Return the conditional means and variances."""
    terms, filled, spreads = with_gaps(X, *model)
    shares = softmax(terms, axis=1)[..., None]
    means = (shares * filled).sum(axis=1)
    return means, (shares * ((filled - means[:, None]) ** 2 + spreads.diagonal(0, 2, 3))).sum(
        axis=1
    )
