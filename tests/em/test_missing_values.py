import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.metrics import adjusted_rand_score

from fastgmm import GaussianMixture, GaussianMixtureIC, MultivariateNormal, batches
from tests import reference
from tests.helpers import (
    B_LABELS,
    assert_close,
    both_dtypes,
    every_family,
    fit_quietly,
    parameters,
    problem,
    public_data,
    punctured,
    textbook,
    two_groups,
)

MISSING = {"missing": "marginalize"}


def test_apple():
    normal = MultivariateNormal(**MISSING).fit(public_data("apple"))
    assert_allclose(normal.mean_, [14.7223, 49.3332], rtol=1e-4)
    assert_allclose(normal.covariance_, [[89.534, -90.697], [-90.697, 114.695]], rtol=1e-4)


def test_missvals():
    normal = MultivariateNormal(**MISSING).fit(public_data("missvals"))
    assert_allclose(normal.mean_, [6.655166, 49.965258, 11.769231, 27.047090, 95.423077], atol=1e-6)


def test_cholesterol():
    normal = MultivariateNormal(**MISSING).fit(public_data("cholesterol"))
    assert_allclose(normal.mean_, [253.9286, 230.6429, 222.2371], atol=1e-4)
    assert_allclose(normal.covariance_[0], [2194.995, 1454.617, 835.397], atol=2e-3)


@pytest.mark.parametrize("kind", [MultivariateNormal, GaussianMixture])
def test_airquality(kind):
    X = public_data("airquality").iloc[:, :4]
    model = kind(**MISSING).fit(X)
    means = model.mean_ if kind is MultivariateNormal else model.means_[0]
    assert_allclose(
        means[:2], [41.8712, 184.8468], atol=1e-4 if kind is MultivariateNormal else 1e-2
    )
    assert model.score(X) * len(X) == pytest.approx(-2326.697, abs=1e-3)


@every_family
@both_dtypes
def test_variances_are_not_shrunk_when_30_percent_are_missing(family, dtype):
    _, truth = problem(1, 4, 3, family, spread=8)
    X, _ = GaussianMixture.from_parameters(*truth).sample(60_000, 0)
    model = GaussianMixture(3, covariance_type=family, random_state=0, **MISSING)
    model.fit(punctured(X.astype(dtype), 0.3))
    order = [np.square(model.means_ - mean).sum(axis=1).argmin() for mean in truth[1]]
    found, expected = (
        reference.as_matrices(c, family, 3, 4) for c in (model.covariances_, truth[2])
    )
    assert_allclose(found[order].diagonal(0, 1, 2), expected.diagonal(0, 1, 2), rtol=0.06)


@given(st.integers(0, 99), st.floats(0.01, 0.8), st.sampled_from(reference.FAMILIES))
def test_em_never_loses_likelihood(seed, share, family):
    X, start = problem(200, 4, 2, family, seed)
    model = textbook(punctured(X, share, seed), start, 6, **MISSING)
    assert np.diff(model.lower_bounds_).min() > -1e-12


@every_family
def test_complete_rows_give_the_same_bits(family):
    fits = [
        GaussianMixture(2, covariance_type=family, random_state=0, missing=missing).fit(
            two_groups()
        )
        for missing in ("error", "marginalize")
    ]
    assert_close(*map(parameters, fits), 0)


@every_family
@pytest.mark.parametrize(("scale", "offset"), [(1e-5, 0), (1, 1.7e9)])
def test_units_and_offsets_do_not_matter(family, scale, offset):
    X = punctured(two_groups(), 0.2)
    a, b = (GaussianMixture(2, covariance_type=family, random_state=0, **MISSING) for _ in range(2))
    assert_array_equal(a.fit_predict(X), b.fit_predict(X * scale + offset))
    assert_allclose(b.covariances_ / scale**2, a.covariances_, atol=1e-3)


@pytest.mark.parametrize("family", ["full", "tied", "diag"])
@pytest.mark.parametrize("extra", ["constant", "sum", "rare"])
def test_awkward_columns_with_gaps(family, extra):
    B = two_groups()
    column = {
        "constant": 0 * B[:, 0] + 60.1,
        "sum": B.sum(axis=1),
        "rare": np.where(np.arange(400) % 20, np.nan, B[::-1, 0] % 1),
    }
    X = np.c_[B, punctured(column[extra], 0.3)]
    model = fit_quietly(GaussianMixture(2, covariance_type=family, random_state=0, **MISSING), X)
    assert adjusted_rand_score(model.predict(X), B_LABELS) == 1
    if extra == "constant":
        assert model.reg_covar_[2] == pytest.approx(1e-6)
        assert set(model.degenerate_components_.values()) == {"collapsed"}


@pytest.mark.parametrize("method", ["kmeans", "k-means++", "random", "random_from_data"])
def test_every_start_works_when_no_row_is_complete(method):
    X = problem(900, 6, 3, "diag", spread=20)[0]
    X[np.arange(900), np.arange(900) // 3 % 6] = np.nan
    model = GaussianMixture(3, init_params=method, random_state=0, **MISSING)
    assert adjusted_rand_score(model.fit_predict(X), np.arange(900) % 3) > 0.99
    assert np.isfinite(fit_quietly(model.set_params(solver="em"), X).score(X))


def test_choosing_k_and_partial_fit():
    X = punctured(
        np.random.default_rng(0).permutation(problem(30_000, 3, 3, "diag", spread=9)[0]), 0.15
    )
    best = GaussianMixtureIC(range(1, 6), covariance_type="diag", random_state=0, **MISSING).fit(X)
    assert best.best_params_["n_components"] == 3
    online = GaussianMixture(3, covariance_type="diag", random_state=0, **MISSING)
    assert online.partial_fit(iter(np.split(X, 60))).score(X) > best.score(X) - 0.01


def test_one_normal_by_parts():
    X = punctured(np.random.default_rng(0).permutation(two_groups()), 0.25)
    whole, parts = MultivariateNormal(**MISSING).fit(X), MultivariateNormal(**MISSING)
    for part in np.split(X, 4):
        parts.partial_fit(part)
    assert_allclose(parts.covariance_, whole.covariance_, rtol=0.02)
    for _ in range(60):
        parts.update(sum(map(parts.statistics, np.split(X, 4))))
    assert_allclose(parts.covariance_, whole.covariance_, rtol=1e-6)
    streamed = MultivariateNormal(**MISSING).fit(batches(lambda: np.split(X, 4)))
    assert_allclose(streamed.covariance_, whole.covariance_, rtol=1e-9)


def test_one_normal_on_many_rows_with_a_rare_column():
    X = np.random.default_rng(0).normal(size=(140_000, 2)) * 3
    X[2000:, 1] = np.nan
    normal = MultivariateNormal(**MISSING).fit(X)
    assert normal.covariance_[1, 1] == pytest.approx(X[:2000, 1].var(), rel=1e-3)


@every_family
def test_distances_go_by_the_observed_columns(family):
    X, start = problem(20, 3, 2, family)
    model, holed = GaussianMixture.from_parameters(*start, **MISSING), X * [1, np.nan, 1]
    assert_allclose(model.mahalanobis(holed), model.marginal([0, 2]).mahalanobis(X[:, ::2]))


@every_family
def test_a_far_row_with_gaps_stays_finite(family):
    model = GaussianMixture.from_parameters(*problem(1, 3, 2, family)[1], **MISSING)
    assert model.predict_proba([[1e200, np.nan, 0], [0, np.nan, 0]]).sum(axis=1) == pytest.approx(1)


def test_nulls_are_missing_and_frames_come_back_as_frames():
    X = punctured(two_groups(), 0.2)
    expected = GaussianMixture(2, random_state=0, **MISSING).fit(X).impute(X)
    columns = {"a": X[:, 0], "b": X[:, 1]}
    for frame in pd.DataFrame(columns).astype("Float64"), pl.DataFrame(columns, nan_to_null=True):
        filled = GaussianMixture(2, random_state=0, **MISSING).fit(frame).impute(frame)
        assert (type(filled), list(filled.columns)) == (type(frame), ["a", "b"])
        assert_array_equal(filled.to_numpy(), expected)
    assert_array_equal(expected[X == X], X[X == X])


@pytest.mark.parametrize("kind", [GaussianMixture, GaussianMixtureIC, MultivariateNormal])
def test_errors_name_their_cause(kind):
    frame = pd.DataFrame(two_groups(), columns=["a", "b"])
    with pytest.raises(ValueError, match=r"no observed value.*'lost'"):
        kind(**MISSING).fit(frame.assign(lost=np.nan))
    frame.iloc[3, 0], frame.iloc[7, 1] = np.nan, np.inf
    with pytest.raises(ValueError, match=r"row 3, column 0.*missing='marginalize'"):
        kind().fit(frame)
    with pytest.raises(ValueError, match="infinity at row 7, column 1"):
        kind(**MISSING).fit(frame)


def test_memory_is_bounded_when_every_row_has_its_own_pattern():
    X, start = problem(60_000, 64, 4, "full")
    X = punctured(X, 0.2)
    textbook(X[:2000], start, **MISSING)
    peaks = []
    for rows in X[:30_000], X:
        tracemalloc.start()
        textbook(rows, start, **MISSING)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < min(peaks[0] + 5e6, 70e6)


@pytest.mark.parametrize("family", ["full", "diag"])
@pytest.mark.parametrize(("n", "observed"), [(5000, 10), (100_000, 20)])
@pytest.mark.parametrize("seed", range(4))
def test_a_rarely_observed_column_stays_where_its_values_are(family, n, observed, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, 3)) + 8 * rng.integers(2, size=(n, 1))
    X[:, 2], X[:observed, 2] = np.nan, 1000 + rng.normal(size=observed)
    model = GaussianMixture(2, covariance_type=family, random_state=0, **MISSING)
    fit_quietly(model, X)
    assert_allclose(model.means_[:, 2], 1000, atol=3)
    assert model.score(X[:observed]) > -6


@pytest.mark.parametrize("share", [0.5, 0.9])
def test_gaps_do_not_compound_the_floor_of_a_flag(share):
    X = np.c_[two_groups(), punctured(B_LABELS * 1.0, share)]
    model = fit_quietly(GaussianMixture(2, covariance_type="diag", random_state=0, **MISSING), X)
    assert model.covariances_[:, 2].max() == pytest.approx(0.5**2)


def test_columns_and_lists_that_are_wholly_null_are_missing():
    X = two_groups()
    model = GaussianMixture(2).fit(pd.DataFrame(X, columns=["a", "b"]))
    expected = model.impute(pd.DataFrame({"a": X[:, 0], "b": np.nan}))
    for frame in (
        pd.DataFrame({"a": X[:, 0], "b": None}),
        pd.DataFrame({"a": X[:, 0], "b": pd.NA}),
        pl.DataFrame({"a": X[:, 0], "b": [None] * 400}),
        pa.table({"a": X[:, 0], "b": pa.nulls(400)}),
    ):
        assert_array_equal(model.impute(frame)["b"], expected["b"])
    lists = pa.table({"id": [7, 8], "row": [None, [1.0, None]], "tag": ["x", "y"]})
    filled = (
        MultivariateNormal().fit(X).impute(batches(lambda: [lists]), keep=["id", "tag"]).read_all()
    )
    assert filled["id"].to_pylist() == [7, 8]
    assert_allclose(filled["imputed"][0].as_py(), X.mean(axis=0))


def test_two_results_need_a_stream_that_can_be_read_twice():
    X = two_groups()
    with pytest.raises(ValueError, match="only once"):
        MultivariateNormal().fit(X).impute(iter([X, X]), return_variance=True)
