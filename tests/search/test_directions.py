"""Projection pursuit, against SciPy and against trying every cut."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.stats import kurtosis, skew

from fastgmm.engine.engine import Engine
from fastgmm.search import directions

seeds, columns = st.integers(0, 2**32 - 1), st.integers(1, 6)


def centred(rows, counts=None):
    """Return (C, M, D) rows about their means, and weights that sum to 1."""
    counts = np.ones(rows.shape[:2]) if counts is None else counts
    weights = counts / counts.sum(axis=1, keepdims=True)
    return rows - weights[:, None] @ rows, weights


def skewed(seed, d, is_weighted=True):
    rng = np.random.default_rng(seed)
    counts = rng.integers(1, 5 if is_weighted else 2, (2, 30))
    return *centred(rng.exponential(size=(2, 30, d)), counts), counts


def left_unexplained(column, threshold):
    sides = column[column <= threshold], column[column > threshold]
    return sum(len(side) * side.var() for side in sides) / (len(column) * column.var())


@given(seeds, columns)
def test_whitened_rows_are_uncorrelated(seed, d):
    rows, weights, _ = skewed(seed, d)
    for white, own in zip(rows @ directions.whitening(rows, weights), weights, strict=True):
        assert_allclose(np.cov(white.T, aweights=own, bias=True), np.eye(d), atol=1e-8)


@given(seeds, columns)
def test_unimodality_is_kurtosis_less_squared_skewness_less_one(seed, d):
    rows, weights, counts = skewed(seed, d)
    repeated = [own.repeat(n, axis=0) for own, n in zip(rows, counts, strict=True)]
    expected = [kurtosis(X, fisher=False) - skew(X) ** 2 - 1 for X in repeated]
    assert_allclose(directions.unimodality(rows, weights), expected)


def test_two_points_are_least_unimodal_and_a_constant_most():
    rows = np.c_[np.arange(100) < 50, np.arange(100) < 3, np.zeros(100)][None]
    assert_allclose(directions.unimodality(*centred(rows)), [[0, 0, np.inf]], atol=1e-10)


@given(seeds, columns, st.booleans())
def test_no_other_cut_explains_more(seed, d, is_weighted):
    rows, weights, counts = skewed(seed, d, is_weighted)
    for own, n, best, at in zip(rows, counts, *directions.best_cuts(rows, weights), strict=True):
        X = own.repeat(n, axis=0)
        least = min(left_unexplained(x, cut) for x in X.T for cut in np.unique(x)[:-1])
        assert left_unexplained(X[:, best], at) == pytest.approx(least, abs=1e-4)


@pytest.mark.parametrize("d", [2, 5, 12])
@pytest.mark.parametrize("share", [0.5, 0.05])
def test_an_independent_direction_crosses_the_gap(d, share):
    rng = np.random.default_rng(d)
    gaps = 12 * (rng.random((10, 3000)) < share)
    rows = rng.normal(size=(10, 3000, d))
    rows[..., 0] += gaps
    rows, weights = centred(rows @ rng.normal(size=(10, d, d)))
    white = (rows @ directions.whitening(rows, weights)).astype(np.float32)
    found = white @ directions.independent_directions(white, weights, rng)
    best = [np.abs(np.corrcoef(g, f.T)[0, 1:]).max() for g, f in zip(gaps, found, strict=True)]
    assert np.count_nonzero(np.greater(best, 0.9)) >= 9


def test_the_principal_direction_is_the_longest_axis():
    rng = np.random.default_rng(0)
    axes = np.linalg.qr(rng.normal(size=(10, 5, 5)))[0]
    rows, weights = centred(rng.normal(size=(10, 500, 5)) * [6, 1, 1, 1, 1] @ axes)
    found = directions.principal_direction(rows, weights, rng)
    assert_allclose(np.abs((found * axes[:, 0]).sum(axis=1)), 1, atol=0.01)


@pytest.mark.parametrize("d", [2, 5, 20])
def test_the_densest_spot_is_in_a_tight_crowd(d):
    rng = np.random.default_rng(d)
    rows = rng.normal(size=(10, 2000, d))
    rows[:, :200] = 0.5 + 0.01 * rows[:, :200]
    rows, weights = centred(rng.permutation(rows, axis=1))
    like = Engine.open(rows[0])
    at, spreads = directions.densest_spots(rows.astype(np.float32), weights, like, rng)
    assert_allclose(rows[np.arange(10), at], 0.45, atol=0.12)
    assert (spreads < 0.05).all()
