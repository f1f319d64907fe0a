"""The floor, against eigenvalues that are clipped in the obvious way."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from fastgmm.data.profile import Profile, profile_cells
from fastgmm.models.families import Diag, Full, Spherical, Tied
from fastgmm.models.floor import Floor

every_class = pytest.mark.parametrize("family", [Full, Tied, Diag, Spherical])
seeds, columns = st.integers(0, 2**32 - 1), st.integers(1, 7)


def floor_of(floors):
    return Floor.of(Profile.of_floors(np.atleast_2d(floors)))


def near_the_floor(seed, d, family):
    """Two models of three components, of any rank, and a floor for each that often binds."""
    rng = np.random.default_rng(seed)
    floors = 10 ** rng.uniform(-2, 2, (2, d))
    roots = rng.normal(size=(2, 1 if family.form.shared else 3, d, rng.integers(1, d + 3)))
    roots *= np.sqrt(floors)[:, None, :, None] * 10 ** rng.uniform(-1, 1.5)
    matrices = roots @ roots.swapaxes(2, 3)
    if not family.form.correlated:
        variances = matrices.diagonal(0, 2, 3)[..., None]
        matrices = np.broadcast_to(family.form.project(variances), variances.shape)
    weights = rng.dirichlet(np.ones(3), 2)
    return family(weights, rng.normal(size=(2, 3, d)), matrices.copy()), floors


def in_floor_units(mixture, floors):
    units = np.sqrt(floors)[:, None]
    return mixture.relax(Full).covariances / (units[..., None] * units[..., None, :])


def floored(mixture, floors):
    floor_of(floors).impose(mixture := mixture.copy())
    return mixture


@every_class
@given(seeds, columns)
def test_no_direction_is_left_below_the_floor_and_a_second_time_changes_nothing(family, seed, d):
    mixture, floors = near_the_floor(seed, d, family)
    once = in_floor_units(mixture := floored(mixture, floors), floors)
    assert np.linalg.eigvalsh(once).min() > 1 - 1e-8
    assert_array_equal(
        mixture.relax(Full).covariances, mixture.relax(Full).covariances.swapaxes(2, 3)
    )
    assert_allclose(in_floor_units(floored(mixture, floors), floors), once, atol=1e-8)


@pytest.mark.parametrize("family", [Full, Tied, Diag])
@given(seeds, columns)
def test_eigenvalues_are_clipped_and_no_more(family, seed, d):
    mixture, floors = near_the_floor(seed, d, family)
    values, axes = np.linalg.eigh(in_floor_units(mixture, floors))
    expected = axes * np.maximum(values, 1)[..., None, :] @ axes.swapaxes(2, 3)
    assert_allclose(in_floor_units(floored(mixture, floors), floors), expected, atol=1e-7)


@pytest.mark.parametrize("family", [Full, Tied, Diag])
@given(seeds, columns)
def test_the_result_follows_the_units(family, seed, d):
    mixture, floors = near_the_floor(seed, d, family)
    units = 10 ** np.random.default_rng(seed).uniform(-30, 30, d)
    scaled = mixture.replace(covariances=mixture.covariances * family.form.outer(units))
    actual = in_floor_units(floored(scaled, floors * units**2), floors * units**2)
    assert_allclose(actual, in_floor_units(floored(mixture, floors), floors), atol=1e-7)


@every_class
@given(seeds, columns)
def test_a_covariance_above_the_floor_keeps_every_bit(family, seed, d):
    mixture, floors = near_the_floor(seed, d, family)
    mixture = floored(mixture, 1.001 * floors)
    before = mixture.covariances.copy()
    assert floor_of(floors).impose(mixture) is None
    assert_array_equal(mixture.covariances, before)


def test_a_dependency_is_reported_in_its_own_columns():
    flat = np.array([[9.0, 9, 0], [9, 9, 0], [0, 0, 9]])
    mixture = Full(np.full((1, 2), 0.5), np.zeros((1, 2, 3)), np.array([[9 * np.eye(3), flat]]))
    assert floor_of([1.0, 2, 3]).impose(mixture).tolist() == [[[0, 0, 0], [1, 2, 0]]]
    assert_array_equal(mixture.covariances[0, 0], 9 * np.eye(3))


@pytest.mark.parametrize("family", [Full, Diag, Spherical])
@pytest.mark.parametrize("count", [5, 20, 40])
def test_on_an_uneven_lattice_the_floor_is_half_the_local_step(family, count):
    floor = Floor.of(profile_cells(np.log1p(np.arange(1000.0) % 50)[None, None], None))
    mixture = family(np.ones((1, 1)), np.full((1, 1, 1), np.log1p(count)), np.zeros((1, 1, 1, 1)))
    binding = floor.impose(mixture)
    assert binding.item() == mixture.covariances.item()
    assert np.log1p(1 / (count + 2)) < 2 * np.sqrt(binding.item()) < np.log1p(1 / count) + 1e-12
