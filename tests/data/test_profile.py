"""The column profile: distinct values, steps and point masses."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from fastgmm.data.profile import profile, profile_cells
from fastgmm.data.table import Table
from tests.helpers import both_dtypes, punctured, weighted

seeds, sizes = st.integers(0, 2**32 - 1), st.integers(100, 600)


def mixed(seed, n):
    """A continuous column, a rounded one, a flag and one with a point mass."""
    rng = np.random.default_rng(seed)
    a, b, c = rng.normal(size=(3, n))
    return rng.permutation(np.c_[a, b.round(), np.arange(n) % 2, c * (np.arange(n) % 3 > 0)])


def of(X, weights=None):
    return profile_cells(np.ascontiguousarray(X.T)[None], weights)


@given(seeds, sizes, st.sampled_from([0, 0.3]))
def test_values_are_the_distinct_ones_that_were_observed(seed, n, share):
    found = of(X := punctured(mixed(seed, n), share))
    for j, column in enumerate(X.T):
        values = np.unique(column[column == column])
        assert_array_equal(found.values[0, j, : found.lengths[0, j]], values)
        assert_allclose(found.gaps[0, j, : len(values) - 1], np.diff(values))
        assert found.widest[0, j] == np.diff(values).max()


@given(seeds, sizes)
def test_each_kind_of_column_is_recognised(seed, n):
    found = of(mixed(seed, n))
    assert_allclose(found.floors[0], [0, 0.25, 0.25, 0], atol=1e-9)
    assert (found.floors > 0).all()
    assert_array_equal(found.point_masses[0, [0, 2, 3]], [np.nan, np.nan, 0])


@given(seeds, sizes)
def test_the_profile_follows_the_units_and_not_the_order(seed, n):
    X, rng = mixed(seed, n), np.random.default_rng(seed)
    units = 10 ** rng.uniform(-30, 30, 4)
    before, after = of(X), of((rng.permutation(X) + 7) * units)
    assert_allclose(after.floors, before.floors * units**2, rtol=1e-6)
    assert_allclose(after.point_masses, (before.point_masses + 7) * units)


@given(seeds, sizes)
def test_weights_count_as_repeats(seed, n):
    X, counts = mixed(seed, n), np.random.default_rng(seed).integers(1, 5, n)
    for actual, expected in zip(of(X, 1.0 * counts), of(X.repeat(counts, axis=0)), strict=True):
        assert_allclose(actual, expected)


def test_tables_of_a_batch_are_profiled_apart():
    tables = [mixed(seed, 200) * 10**seed for seed in range(3)]
    together = profile_cells(np.array([X.T for X in tables]), None)
    assert_allclose(together.floors, [of(X).floors[0] for X in tables])


def test_rounding_error_does_not_make_a_finer_step():
    tenths = np.arange(1000) % 30
    X = np.r_[tenths / 10, tenths * 0.1, tenths * 0.1 + 1 - 1][:, None]
    assert len(np.unique(X)) > 30
    assert of(X).floors.item() == pytest.approx(0.05**2)


def test_an_outlier_or_a_wide_gap_leaves_a_continuous_floor_negligible():
    x = np.random.default_rng(0).normal(size=1000)
    assert of(np.c_[np.r_[x[1:], 1e12], x + 1e6 * (np.arange(1000) % 2)]).floors.max() < 1e-9


@both_dtypes
@pytest.mark.parametrize("period", [2, 3, 64])
def test_rounded_rows_at_regular_places_do_not_make_a_lattice(dtype, period):
    X = np.random.default_rng(0).normal(size=(2**17, 1)).astype(dtype)
    X[::period] = X[::period].round()
    assert profile(Table.open(X)).floors.item() < 1e-6


def test_values_too_rare_for_the_sample_are_found():
    X = np.zeros((400_000, 3))
    X[[5, 300_001], 0], X[1000::40_000, 1] = 3, np.random.default_rng(0).lognormal(5, 1, 10)
    found = profile(Table.open(X))
    assert found.lengths.tolist() == [[2, 11, 1]]
    assert found.floors[0, 0] == 1.5**2
    assert 0 < found.floors[0, 2] <= 1e-6


@pytest.mark.parametrize("n", [300, 50_000])
def test_a_row_without_weight_is_not_profiled(n):
    X, weights = np.c_[np.arange(n) % 5.0, np.zeros(n)], np.ones(n)
    X[::7], weights[::7] = 0.001, 0
    found = profile(Table.open(X, weighted(weights)))
    assert (found.lengths.tolist(), found.floors[0, 0]) == ([[5, 1]], 0.25)
