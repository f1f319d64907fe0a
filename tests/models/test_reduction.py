"""Merging components, against moments and integrals that are taken the slow way."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.stats import norm

from fastgmm.models.families import Diag, Full
from fastgmm.models.reduction import cheapest_pairs, merge_costs, reduce, unpaired

every_class = pytest.mark.parametrize("family", [Full, Diag])
seeds, sizes, columns = st.integers(0, 2**32 - 1), st.integers(2, 12), st.integers(1, 5)


def models(seed, k, d, family, spread=3):
    rng = np.random.default_rng(seed)
    roots = rng.normal(size=(2, k, d, d + 5)) / np.sqrt(d + 5)
    matrices = roots @ roots.swapaxes(2, 3)
    matrices = matrices if family is Full else matrices.diagonal(0, 2, 3)[..., None].copy()
    return family(rng.dirichlet(np.ones(k), 2), spread * rng.normal(size=(2, k, d)), matrices)


def moments(mixture):
    """Each model's weight, mean and covariance, as far as its family can hold that."""
    total = mixture.weights.sum(axis=1)
    shares = mixture.weights / total[:, None]
    mean = np.einsum("bk,bkd->bd", shares, mixture.means)
    gaps = mixture.means - mean[:, None]
    own = mixture.relax(Full).covariances + gaps[..., None] * gaps[..., None, :]
    matrix = np.einsum("bk,bkij->bij", shares, own)
    return total, mean, matrix if mixture.form.correlated else matrix * np.eye(mean.shape[1])


@every_class
@given(seeds, sizes, columns, st.integers(0, 11))
def test_reducing_keeps_the_overall_moments(family, seed, k, d, fewer):
    mixture, left = models(seed, k, d, family), max(k - fewer, 1)
    reduced = reduce(mixture, left, np.ones(d))
    assert reduced.weights.shape == (2, left)
    for actual, expected in zip(moments(reduced), moments(mixture), strict=True):
        assert_allclose(actual, expected, atol=1e-10)


@every_class
@given(seeds, sizes, columns)
def test_a_cost_is_within_the_labels_entropy_of_runnalls_bound(family, seed, k, d):
    mixture = models(seed, k, d, family)
    partners, costs = merge_costs(mixture, np.ones(d))
    for b, i in np.ndindex(2, k):
        assert len({i, *partners[b, i]}) == 1 + partners.shape[2]
        pair = mixture.select([b]).pick(np.array([[i, partners[b, i, -1]]]))
        weights, (total, _, merged) = pair.weights[0], moments(pair)
        own = np.linalg.slogdet(pair.relax(Full).covariances[0])[1]
        bound = weights @ (np.linalg.slogdet(merged)[1] - own) / 2
        entropy = -weights @ np.log(weights / total)
        assert max(bound - entropy, 0) - 1e-10 <= costs[b, i, -1] <= bound + 1e-10


@pytest.mark.parametrize("weight", [0.5, 0.1])
@pytest.mark.parametrize(
    ("gap", "width"), [(0, 1), (1, 1), (3, 1), (6, 1), (50, 1), (0, 10), (4, 0.1)]
)
def test_a_cost_is_near_the_likelihood_that_is_lost(weight, gap, width):
    weights, means, widths = np.array([[1 - weight, weight], [0, gap], [1, width]])
    pair = Full(weights[None], means.reshape(1, 2, 1), widths.reshape(1, 2, 1, 1) ** 2)
    x, step = np.linspace(-100, 100, 40_001, retstep=True)
    density = norm.pdf(x[:, None], means, widths) @ weights
    _, mean, variance = (part.item() for part in moments(pair))
    lost = step * density @ (np.log(density + 1e-300) - norm.logpdf(x, mean, np.sqrt(variance)))
    # The estimate is worst for concentric components, where it is half of the loss.
    least = 0.9 * lost if gap else 0.5 * lost
    assert least - 0.07 < merge_costs(pair, np.ones(1))[1][0, 0, 0] < 1.1 * lost + 0.07


@every_class
@given(seeds, sizes, columns)
def test_costs_do_not_depend_on_units(family, seed, k, d):
    mixture, units = models(seed, k, d, family), 10 ** np.random.default_rng(seed).uniform(-9, 9, d)
    scaled = mixture.replace(
        means=(mixture.means + 100) * units,
        covariances=mixture.covariances * family.form.outer(units),
    )
    for actual, expected in zip(
        merge_costs(scaled, units), merge_costs(mixture, np.ones(d)), strict=True
    ):
        assert_allclose(actual, expected, atol=1e-9)


@given(seeds, sizes, st.integers(1, 6))
def test_pairs_are_disjoint_and_start_with_the_cheapest(seed, k, most):
    partners, costs = merge_costs(models(seed, k, 2, Full), np.ones(2))
    pairs = cheapest_pairs(partners, costs, most)
    assert 1 <= pairs.shape[2] <= most
    for b, rest in enumerate(unpaired(pairs, k)):
        assert sorted([*pairs[:, b].ravel(), *rest]) == list(range(k))
        i, j = pairs[:, b, 0]
        assert costs[b, i, partners[b, i] == j] == costs[b].min()


@every_class
@given(seeds, sizes, st.integers(2, 5))
def test_components_that_were_halved_are_put_together_again(family, seed, k, d):
    mixture = models(seed, k, d, family, spread=100)
    halves = mixture.pick(np.random.default_rng(seed).permutation(2 * k)[None] % k)
    reduced = reduce(halves.replace(weights=halves.weights / 2), k, np.ones(d))
    actual, expected = (m.pick(m.weights.argsort(axis=1)) for m in (reduced, mixture))
    for mine, theirs in zip(actual.arrays, expected.arrays, strict=True):
        assert_allclose(mine, theirs, atol=1e-10)


def test_light_outliers_are_merged_with_each_other_and_not_into_a_cluster():
    means = np.r_[10.0 * np.arange(10), -1e6, 1e6].reshape(1, 12, 1)
    weights = np.r_[np.full(10, 0.1), 1e-5, 1e-5][None]
    reduced = reduce(Full(weights, means, np.ones((1, 12, 1, 1))), 11, np.ones(1))
    assert_allclose(np.sort(reduced.weights[0]), [2e-5] + [0.1] * 10)
