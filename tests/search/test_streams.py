"""`partial_fit`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastgmm import GaussianMixture, batches
from tests.helpers import assert_close, every_family, parameters, problem, two_groups


def feed(model, X, size):
    for start in range(0, len(X), size):
        model.partial_fit(X[start : start + size])
    return model


def shuffled(n, d, k, spread, seed=0):
    return np.random.default_rng(seed).permutation(problem(n, d, k, "full", seed, spread)[0])


@every_family
@pytest.mark.parametrize(("size", "spread"), [(40, 12), (1000, 4), (15_000, 4)])
def test_one_pass_comes_close_to_the_batch_fit(family, size, spread):
    X = shuffled(45_000, 4, 8, spread)
    model = GaussianMixture(8, covariance_type=family, random_state=0)
    best = model.fit(X).score(X)
    model = feed(GaussianMixture(8, covariance_type=family, random_state=0), X, size)
    assert model.score(X) > best - 0.01
    assert model.n_samples_seen_ == len(X)


def test_components_keep_their_numbers_while_the_summary_is_searched_again():
    X, model, seen = shuffled(12_000, 3, 5, 40), GaussianMixture(5), []
    for part in np.split(X, 40):
        seen.append(model.partial_fit(part).means_)
    assert np.ptp(seen, axis=0).max() < 1


def test_one_component_is_exact_even_on_sorted_rows():
    X = two_groups()
    model = feed(GaussianMixture(reg_covar=0.5), X, 7)
    assert_allclose(model.covariances_[0], np.cov(X.T, bias=True) + 0.5 * np.eye(2), rtol=1e-10)


def test_a_fitted_model_is_continued_row_by_row_and_its_floor_does_not_pile_up():
    X = shuffled(2000, 2, 2, 20)
    before = GaussianMixture(2, reg_covar=0.1, random_state=0).fit(X)
    after = feed(GaussianMixture(2, reg_covar=0.1, random_state=0).fit(X), X[:500], 1)
    assert_close(parameters(after), parameters(before), 0.15)
    assert after.n_samples_seen_ == 2500


def test_weights_count_as_repeats():
    X, start = problem(600, 2, 2, "full")
    weights = np.arange(600) % 3
    a, b = (GaussianMixture.from_parameters(*start) for _ in range(2))
    a.partial_fit(X, sample_weight=weights)
    b.partial_fit(X.repeat(weights, axis=0))
    assert a.score(X, sample_weight=weights) == pytest.approx(b.score(X, None, weights), abs=0.01)
    assert a.weights_ @ a.means_ == pytest.approx(b.weights_ @ b.means_, abs=0.01)


def test_a_stream_is_taken_batch_by_batch_in_one_pass():
    X = shuffled(20_000, 2, 3, 6)
    expected = feed(GaussianMixture(3, random_state=0), X, 500)
    for stream in iter(np.split(X, 40)), batches(lambda: np.split(X, 40)):
        found = GaussianMixture(3, random_state=0).partial_fit(stream)
        assert_close(parameters(found), parameters(expected), 1e-12)


@pytest.mark.parametrize("n", [100, 10_000])
def test_a_bad_or_empty_batch_leaves_the_model_as_it_was(n):
    X = shuffled(n, 2, 2, 20)
    model, untouched = (GaussianMixture(2, random_state=0).partial_fit(X) for _ in range(2))
    with pytest.raises(ValueError, match="NaN"):
        model.partial_fit(np.append(X, [[np.nan, 0]], axis=0))
    model.partial_fit(X[:0]).partial_fit(X, sample_weight=0)
    assert_close(parameters(model.partial_fit(X)), parameters(untouched.partial_fit(X)), 0)


def test_the_first_call_needs_a_row_for_each_component():
    with pytest.raises(ValueError, match="n_components = 3, n_samples = 2"):
        GaussianMixture(3).partial_fit(two_groups()[:2])
