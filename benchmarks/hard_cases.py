"""Generated tables with known clusters that EM from k-means gets wrong. The tests use them too.

Each function takes a generator, and returns the rows and their labels.
"""

import numpy as np


def telling_column(rng, n, k, d, apart):
    """Noise, but for one column. Dividing it by its spread hides its gaps."""
    labels, X = rng.integers(k, size=n), rng.normal(size=(n, d))
    X[:, rng.integers(d)] += apart * labels
    return X, labels


def principal_components(rng, n, d):
    """Scores of two groups, which differ in the first of them."""
    labels = rng.integers(2, size=n)
    X = rng.normal(size=(n, 2 * d)) + 8 / np.sqrt(2 * d) * labels[:, None]
    X -= X.mean(axis=0)
    return X @ np.linalg.eigh(X.T @ X)[1][:, : -d - 1 : -1], labels


def parallel_flats(rng, n, k, d, length):
    """A rotated stack of clusters that are far longer than they are apart."""
    labels = rng.integers(k, size=n)
    X = np.c_[length * rng.normal(size=(n, d - 1)), 7 * labels + rng.normal(size=n)]
    return X @ np.linalg.qr(rng.normal(size=(d, d)))[0], labels


def common_factors(rng, n, k, d):
    """Clusters under three strong factors that all of them share."""
    labels = rng.integers(k, size=n)
    centres = 6 * np.linalg.qr(rng.normal(size=(d, k)))[0].T
    factors = rng.normal(size=(n, 3)) @ (3 * rng.normal(size=(3, d)))
    return centres[labels] + rng.normal(size=(n, d)) + factors, labels


def blobs(rng, n, k, d, spread):
    """Round clusters at random places."""
    labels = rng.permutation(n) % k
    return spread * rng.normal(size=(k, d))[labels] + rng.normal(size=(n, d)), labels


def uneven_grid(rng, n, side):
    """A square grid of clusters whose sizes differ thirtyfold."""
    odds = rng.permutation(np.geomspace(1, 30, side**2))
    labels = rng.choice(side**2, n, p=odds / odds.sum())
    return 10 * np.c_[labels // side, labels % side] + rng.normal(size=(n, 2)), labels


def _with_few(rng, n, few):
    return rng.permutation(np.r_[np.arange(n - few) % 2, np.full(few, 2)])


def tight_inside_broad(rng, n, d, share):
    """Two clusters, and within one of them a small one that is thirty times as narrow."""
    labels = _with_few(rng, n, round(share * n))
    centres, widths = np.array([[0, 10, 0.5], [1, 1, 0.03]])[:, labels, None]
    return centres + widths * rng.normal(size=(n, d)), labels


def rare_and_far(rng, n, d, few):
    """Two clusters, and a few rows far from both."""
    labels = _with_few(rng, n, few)
    return np.array([0, 8, -40])[labels, None] + rng.normal(size=(n, d)), labels


def heavy_tails(rng, n, d):
    """Two clusters, of which one has a halo that is six times as wide."""
    labels = _with_few(rng, n, n // 10)
    centres, widths = np.array([[0, 30, 0], [1, 1, 6]])[:, labels, None]
    return centres + widths * rng.normal(size=(n, d)), labels


def sentinels(rng, n, k, value):
    """K clusters, and as one more, twenty rows with a wild value in some column."""
    labels = np.arange(n) % k
    X = rng.normal(size=(n, 9)) + 14 * np.eye(9)[labels]
    wild = rng.choice(n, 20, replace=False)
    X[wild, rng.integers(9, size=20)], labels[wild] = value, k
    return X, labels


def growing_widths(rng, n, k, ratio):
    """One column, in which each cluster is ``ratio`` times as wide as the last."""
    labels = np.arange(n) * k // n
    return (ratio**labels * (10 * (labels > 0) + rng.normal(size=n)))[:, None], labels


def mostly_zero(rng, n, share):
    """One column of payments, which few rows have."""
    paid = rng.random(n) < share
    return np.where(paid, rng.lognormal(5, 1, n), 0)[:, None], paid.astype(int)


def zeros_in_the_middle(rng, n, d, share):
    """Two clusters, in one of which some rows have an exact zero in a column."""
    labels = _with_few(rng, n, round(share * n))
    X = 10 * (labels == 1)[:, None] + rng.normal(size=(n, d))
    X[labels == 2, rng.integers(d)] = 0
    return X, labels


def sources_in_turn(rng, n, period):
    """Every ``period``-th row is rounded, and the others are two close and narrow clusters."""
    labels = np.where(np.arange(n) % period, rng.integers(1, 3, n), 0)
    widths = np.where(labels, 0.02, 3)[:, None]
    X = np.array([[20, 20], [0, 0], [0.3, 0]])[labels] + widths * rng.normal(size=(n, 2))
    return np.where(labels[:, None], X, X.round()), labels


def start_and_end(rng, n, spread):
    """Two times in float32, of which only the small difference tells the clusters apart."""
    labels, start = rng.integers(2, size=n), spread * rng.normal(size=n)
    end = start + 4 * labels + np.where(labels, 1, 0.1) * rng.normal(size=n)
    return np.c_[start, end].astype(np.float32), labels


def thin_and_few(rng, rows_each, k, d):
    """Small clusters in float32 that each lie close to three dimensions of their own."""
    centres, axes = rng.uniform(0, 10, (k, d)), 0.2 * rng.normal(size=(k, 3, d))
    labels = np.arange(rows_each * k) % k
    X = centres[labels] + np.einsum("ni,nid->nd", rng.normal(size=(len(labels), 3)), axes[labels])
    return (X + 0.05 * rng.normal(size=X.shape)).astype(np.float32), labels


def idle_flag(rng, n, share):
    """Three clusters, beside a column of 0 and 1 that says nothing about them."""
    labels = rng.integers(3, size=n)
    X = np.array([[0, 0], [6, 0], [0, 4]])[labels] + rng.normal(size=(n, 2)) * [1, 0.5]
    return np.c_[X, rng.random(n) < share], labels


def logged_counts(rng, n):
    """Two clusters, beside an idle column of log(1 + count), whose steps are uneven."""
    labels = rng.integers(2, size=n)
    counts = rng.lognormal(1.8, 0.8, n).round()
    return np.c_[6 * labels + rng.normal(size=n), np.log1p(counts)], labels
