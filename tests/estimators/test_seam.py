"""`statistics`, `+`, bytes and `update`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastgmm import GaussianMixture, MultivariateNormal, SufficientStatistics
from tests.helpers import assert_close, every_family, parameters, problem, textbook, two_groups


@every_family
def test_updates_from_shipped_parts_are_textbook_em(family):
    X, start = problem(600, 3, 3, family)
    weights, cuts = np.random.default_rng(0).random(600), [0, 1, 300, 300]
    model = GaussianMixture.from_parameters(*start, reg_covar=1e-3)
    for _ in range(3):
        parts = map(model.statistics, np.split(X, cuts), np.split(weights, cuts))
        total = sum(SufficientStatistics.from_bytes(bytes(part)) for part in parts)
        assert total.total_weight == pytest.approx(weights.sum())
        model.update(total)
    expected = textbook(X, start, 3, weights, reg_covar=1e-3)
    assert_close(parameters(model), parameters(expected), 1e-10)
    assert_allclose(model.lower_bounds_, expected.lower_bounds_, rtol=1e-12)


@pytest.mark.parametrize("scale", [1, 1e-5])
def test_a_loop_until_converged_ends_where_fit_does(scale):
    X = two_groups() * scale
    model = GaussianMixture(2, max_iter=0, init_params="random_from_data", random_state=0).fit(X)
    while not model.converged_:
        model.update(model.statistics(X))
    assert model.score(X) == pytest.approx(GaussianMixture(2).fit(X).score(X), abs=1e-5)


def test_statistics_of_other_models_are_refused():
    X = two_groups()
    model = GaussianMixture(2).fit(X)
    before = model.statistics(X[:300])
    model.update(before)
    with pytest.raises(ValueError, match="different models"):
        before + model.statistics(X)
    with pytest.raises(ValueError, match="another model"):
        model.update(before)
    with pytest.raises(ValueError, match="another model"):
        MultivariateNormal().update(before)
    with pytest.raises(ValueError, match="no rows"):
        model.update(model.statistics(X[:0]))


def test_one_normal_needs_no_model_first():
    X = two_groups() + 1e9
    normal = MultivariateNormal()
    normal.update(sum(map(normal.statistics, np.split(X, [0, 100]))))
    assert_allclose(normal.covariance_, np.cov(X.T, bias=True), rtol=1e-7)
    with pytest.raises(ValueError, match="different columns"):
        normal.statistics(X) + normal.statistics(X[:, :1])


def test_damaged_bytes_are_refused():
    data = MultivariateNormal().statistics(two_groups()).to_bytes()
    for damaged in b"", data[:-30], data[100:]:
        with pytest.raises(ValueError, match="damaged"):
            SufficientStatistics.from_bytes(damaged)
