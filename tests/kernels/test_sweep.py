"""The fused kernels against the reference, on shapes that fit no tile.

test_targets.py runs this file again for other CPUs, and with bounds checks.
"""

import numpy as np
import pyarrow as pa
import pytest
from scipy.special import logsumexp, softmax

from fastgmm import GaussianMixture, fit_groups
from fastgmm.kernels.cpu.cholesky import inverse_cholesky, triangular_gram
from fastgmm.kernels.cpu.seeding import kmeans_plus_plus
from tests import reference
from tests.helpers import (
    assert_close,
    both_dtypes,
    every_family,
    parameters,
    problem,
    punctured,
    textbook,
)

SHAPES = [
    (67, 1, 1),
    (301, 2, 3),
    (1111, 3, 5),
    (999, 5, 2),
    (2500, 18, 7),
    (1303, 37, 3),
    (900, 70, 3),
    (703, 133, 3),
]
TOLERANCE = {np.float64: 1e-10, np.float32: 1e-4}


@every_family
@both_dtypes
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("spread", [2, 12])  # the wide one takes moments row by row
def test_one_iteration(family, dtype, shape, spread):
    X, model = problem(*shape, family, spread=spread)
    X, weights = X.astype(dtype), np.random.default_rng(1).integers(0, 4, len(X))
    fitted = textbook(X, model, sample_weight=weights)
    assert_close(parameters(fitted), reference.em_step(X, *model, weights), TOLERANCE[dtype])
    expected = np.average(reference.log_densities(X, *model), weights=weights)
    assert fitted.lower_bound_ == pytest.approx(expected, rel=TOLERANCE[dtype])


@every_family
@both_dtypes
@pytest.mark.parametrize("shape", [(1, 4, 2), *SHAPES, (130, 6, 35)])
@pytest.mark.parametrize("order", "CF")
def test_predictions(family, dtype, shape, order):
    X, (*arrays, _) = problem(*shape, family)
    X, arrays = X.astype(dtype, order=order), [array.astype(dtype) for array in arrays]
    fitted = GaussianMixture.from_parameters(*arrays, family)
    model = *(array.astype(float) for array in arrays), family
    actual = fitted.score_samples(X), fitted.predict_proba(X), fitted.mahalanobis(X)
    methods = reference.log_densities, reference.responsibilities, reference.distances
    assert_close(actual, [method(X, *model) for method in methods], TOLERANCE[dtype])
    assert {array.dtype for array in actual} == {np.dtype(dtype)}
    np.testing.assert_array_equal(fitted.predict(X), actual[1].argmax(axis=1))


@every_family
@both_dtypes
@pytest.mark.parametrize("shape", [(67, 1, 1), (700, 2, 3), (150, 7, 19), (90, 21, 2)])
def test_missing_values(family, dtype, shape):
    X, (*arrays, _) = problem(*shape, family, spread=4)
    X, arrays = punctured(X.astype(dtype), 0.3) + 5, [array.astype(dtype) for array in arrays]
    X[3], arrays[1] = np.nan, arrays[1] + 5
    model, weights = (*(array.astype(float) for array in arrays), family), np.arange(len(X)) % 4
    fitted = textbook(X, model, sample_weight=weights, missing="marginalize")
    expected = reference.em_step_with_gaps(X, *model, weights)
    assert_close(parameters(fitted), expected, TOLERANCE[dtype])

    given = GaussianMixture.from_parameters(*arrays, family, missing="marginalize")
    terms = reference.with_gaps(X, *model)[0]
    actual = given.score_samples(X), given.predict_proba(X), *given.impute(X, return_variance=True)
    expected = logsumexp(terms, axis=1), softmax(terms, axis=1), *reference.imputed(X, *model)
    assert_close(actual, expected, TOLERANCE[dtype])
    np.testing.assert_array_equal(given.predict(X), actual[1].argmax(axis=1))


@pytest.mark.parametrize("form", [np.asarray, lambda X: X[::-1], lambda X: X.astype(int)])
def test_wide_rows_with_wild_and_bad_values(form):
    X, (weights, means, *rest) = problem(1101, 131, 2, "diag", spread=8)
    X, model = form(X.round() + 1000), (weights, means + 1000, *rest)
    counts, wild = np.arange(len(X)) % 3, X.astype(float)
    wild[::3] = 1e200
    for rows in X, wild:
        fitted = textbook(rows, model, sample_weight=counts)
        assert_close(parameters(fitted), reference.em_step(X, *model, counts), 1e-10)
    wild[1100, 130] = np.nan
    with pytest.raises(ValueError, match="row 1100, column 130"):
        textbook(wild, model, sample_weight=counts)


def test_separate_columns_and_rows_of_each_models_own():
    X, model = problem(4500, 5, 3, "full")
    expected = parameters(textbook(X, model))
    frame = pa.table([column.copy() for column in X.T], list("abcde"))
    assert_close(parameters(textbook(frame, model)), expected, 0)
    start = GaussianMixture.from_parameters(*model, solver="em", tol=1e9, reg_covar=0, max_iter=2)
    keys = np.digitize(np.arange(4500), [1300, 2333, 3401])
    for key, fitted in fit_groups(start, X, keys).items():
        assert_close(parameters(fitted), parameters(textbook(X[keys == key], model, 2)), 1e-10)


@both_dtypes
def test_small_probabilities_keep_their_digits_down_to_underflow(dtype):
    fitted = GaussianMixture.from_parameters(
        [0.5, 0.5], np.array([[-0.5], [0.5]], dtype), [1, 1], "spherical"
    )
    x = np.linspace(0, -np.log(np.finfo(dtype).tiny) - 1, 500).astype(dtype)
    expected = 1 / (1 + np.exp(x.astype(float)))
    tolerance = 1e-10 if dtype is np.float64 else 2e-3
    np.testing.assert_allclose(fitted.predict_proba(x[:, None])[:, 0], expected, rtol=tolerance)


@pytest.mark.parametrize("d", [2, 7, 8, 9, 17, 70])
def test_inverse_cholesky(d):
    roots = np.random.default_rng(d).normal(size=(2, 3, d, 2 * d))
    matrices = roots @ roots.swapaxes(2, 3)
    expected = np.linalg.inv(np.linalg.cholesky(matrices))
    factors, sound = inverse_cholesky(matrices)
    assert sound
    np.testing.assert_allclose(factors, expected, atol=1e-12)
    np.testing.assert_allclose(triangular_gram(factors), np.linalg.inv(matrices), atol=1e-12)

    matrices[0, 1, -1, -1] = 0
    factors, sound = inverse_cholesky(matrices)
    assert not sound
    assert np.isnan(factors).any(axis=(2, 3)).tolist() == [[False, True, False], [False] * 3]
    np.testing.assert_allclose(factors[1], expected[1], atol=1e-12)


def test_threads_share_large_factorisations_and_change_no_bit():
    roots = np.random.default_rng(0).normal(size=(1, 7, 260, 300))
    matrices = roots @ roots.swapaxes(2, 3)
    matrices[0, -1, -1, -1] = 0
    (alone, _), (shared, sound) = inverse_cholesky(matrices), inverse_cholesky(matrices, lambda: 3)
    assert not sound
    np.testing.assert_array_equal(shared, alone)


@both_dtypes
def test_seeding_takes_one_row_from_each_cluster_and_none_without_weight(dtype):
    rng = np.random.default_rng(0)
    labels = np.arange(333) % 6
    points = (1000 * labels[:, None] + rng.normal(size=(333, 3))).astype(dtype)
    for rows in kmeans_plus_plus(points[None], (labels > 0).astype(dtype), rng.random((4, 5, 3))):
        assert sorted(labels[rows]) == [1, 2, 3, 4, 5]
