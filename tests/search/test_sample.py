"""The sizes of samples, and the rows in them."""

from itertools import pairwise
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chi2

from fastgmm.data.table import Table
from fastgmm.models.families import Diag, Full
from fastgmm.search.sample import draw_with, outlier_margin, pool_size, sample_sizes

rows = st.floats(0, 10).map(lambda power: int(10**power))
columns, components = st.integers(1, 2000), st.integers(1, 2000)


def source(n, d):
    return SimpleNamespace(n_weighted=n, n_features=d, dtype=np.dtype(float), pooled_rows=0)


@given(rows, columns, components, st.integers(0, 10**7))
def test_samples_at_least_double_and_stop_at_half_of_the_rows(n, d, k, wanted):
    sizes = sample_sizes(source(n, d), k, wanted)
    assert sizes == [n] or max(20 * k, 10 * d) <= sizes[0] <= sizes[-1] <= n // 2
    assert all(larger >= 2 * smaller for smaller, larger in pairwise(sizes))


@given(st.integers(1, 10_000), columns, components)
def test_a_small_table_is_used_whole(n, d, k):
    assert sample_sizes(source(n, d), k) == [n]


@given(st.integers(1, 200), st.integers(1, 50), st.integers(0, 10**9))
def test_memory_does_not_grow_with_the_rows_or_with_what_is_wanted(d, k, wanted):
    sizes = sample_sizes(source(10**7, d), k, wanted)
    assert sizes == sample_sizes(source(10**12, d), k, wanted)
    assert 8 * d * sizes[-1] <= 2**25


@given(rows, columns, components, st.sampled_from([Full, Diag]))
def test_the_pool_can_supply_every_sample(n, d, k, family):
    assert pool_size(source(n, d), family, k) >= sample_sizes(source(n, d), k)[-1]


@given(st.integers(100, 10**10), columns)
def test_normal_rows_seldom_lie_beyond_the_outlier_margin(n, d):
    assert 1e-12 < n * chi2.sf(d + 2 * outlier_margin(n, d), d) < 0.01


@pytest.mark.parametrize("size", [500, 5000])
def test_a_stratum_is_in_the_sample_once_and_at_its_true_share(size):
    table, rng = Table.open(np.arange(20_000.0)[:, None]), np.random.default_rng(0)
    stratum = table.draw(200, rng)
    batch = draw_with(table, [stratum, stratum], size, rng)
    assert len(np.unique(batch.rows)) == len(batch.rows)
    is_in = np.isin(batch.rows[:, 0], stratum.rows)
    assert is_in.sum() == len(stratum.rows)
    share = batch.weights[is_in].sum() / batch.weights.sum()
    assert share == pytest.approx(is_in.sum() / 20_000, rel=0.03)
