"""What a component borrows for want of rows."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from fastgmm.models.forms import DENSE, DIAGONAL, ISOTROPIC, POOLED
from fastgmm.models.shrinkage import rows_needed, shrink
from fastgmm.models.statistics import Statistics

seeds, columns = st.integers(0, 2**32 - 1), st.integers(1, 8)
sizes = st.lists(st.integers(1, 40), min_size=1, max_size=4)


def statistics_of(seed, counts, d, form):
    """Those of clusters with so many rows, and one true covariance."""
    rng = np.random.default_rng(seed)
    root = np.eye(d) + 0.2 * rng.normal(size=(d, d))
    parts = [rng.normal(size=(n, d)) @ root for n in counts]
    means = np.array([[part.mean(axis=0) for part in parts]])
    scatters = np.array([[(p - p.mean(axis=0)).T @ (p - p.mean(axis=0)) for p in parts]])
    scatters = scatters if form.correlated else scatters.diagonal(0, 2, 3)[..., None].copy()
    return Statistics(form, np.array([counts], float), means, form.pool(scatters), np.zeros(1), 1.0)


def shrunk(statistics, units=1.0):
    return shrink(statistics, np.full((1, statistics.means.shape[2]), 1e-9) * units**2)


@pytest.mark.parametrize("form", [DENSE, POOLED, DIAGONAL, ISOTROPIC])
@given(seeds, columns)
def test_nothing_is_borrowed_from_the_needed_rows_on(form, seed, d):
    needed = rows_needed(form, d)
    statistics = statistics_of(seed, [needed] + [needed + 1] * (not form.shared), d, form)
    result, shares = shrunk(statistics)
    assert shares is None
    assert_array_equal(result.scatters, statistics.scatters)


@pytest.mark.parametrize("form", [DENSE, DIAGONAL, ISOTROPIC])
@given(seeds, columns, sizes)
def test_only_components_that_lack_rows_change_and_only_in_their_scatter(form, seed, d, counts):
    statistics = statistics_of(seed, [*counts, 2, 100], d, form)
    result, shares = shrunk(statistics)
    enough = statistics.counts >= rows_needed(form, d)
    assert_array_equal(shares > 0, ~enough)
    assert (shares <= np.maximum(1 - statistics.counts / rows_needed(form, d), 0) + 1e-12).all()
    assert_array_equal(result.scatters[enough], statistics.scatters[enough])
    assert_array_equal(result.means, statistics.means)
    assert_array_equal(result.counts, statistics.counts)


@given(seeds, columns, sizes)
def test_beside_a_large_component_even_one_row_gets_a_definite_matrix(seed, d, counts):
    scatters = shrunk(statistics_of(seed, [*counts, 1, 500], d, DENSE))[0].scatters
    assert_allclose(scatters, scatters.swapaxes(2, 3), atol=1e-10)
    assert np.linalg.eigvalsh(scatters).min() > 1e-8


@pytest.mark.parametrize("form", [DENSE, DIAGONAL])
@given(seeds, columns, sizes)
def test_the_result_follows_the_units_of_columns_and_of_weights(form, seed, d, counts):
    statistics = statistics_of(seed, [*counts, 2, 500], d, form)
    units, weight = 10 ** np.random.default_rng(seed).uniform(-20, 20, d), 2.0**-10
    factors = weight * form.outer(units)
    scaled = statistics._replace(
        counts=weight * statistics.counts, scatters=factors * statistics.scatters, row_weight=weight
    )
    (expected, shares), (actual, scaled_shares) = shrunk(statistics), shrunk(scaled, units)
    assert_allclose(actual.scatters / factors, expected.scatters, rtol=1e-6, atol=1e-8)
    assert_allclose(scaled_shares, shares, rtol=1e-6)


@pytest.mark.parametrize("n", [5, 12, 30])
def test_borrowing_brings_a_small_component_nearer_to_a_shared_truth(n):
    statistics = statistics_of(0, [n] * 20 + [20_000], 10, DENSE)
    own, borrowed = (
        s.scatters[0] / s.counts[0, :, None, None] for s in (statistics, shrunk(statistics)[0])
    )
    assert np.square(borrowed - own[-1]).sum() < 0.8 * np.square(own - own[-1]).sum()


def test_a_thin_direction_that_is_beyond_chance_is_kept():
    statistics = statistics_of(0, [25, 1000], 10, DENSE)
    squeeze = np.diag([1.0] * 3 + [0.01] * 7) @ np.linalg.qr(statistics.scatters[0, 0])[0]
    statistics.scatters[0, 0] = squeeze.T @ statistics.scatters[0, 0] @ squeeze
    assert shrunk(statistics)[1].max() < 0.01
