"""Every kind of input gives the same answer, and bad input an error that names the cause."""

import tracemalloc
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse

from fastgmm import GaussianMixture, MultivariateNormal
from fastgmm.data import table as table_module
from fastgmm.data.table import Table
from fastgmm.kernels.cpu.columns import Columns
from tests.helpers import (
    assert_close,
    fit_quietly,
    parameters,
    problem,
    textbook,
    two_groups,
    weighted,
)

NAMES = list("abcde")


def columns(X):
    return dict(zip(NAMES, X.T.copy(), strict=False))


def unaligned(X):
    records = np.zeros(len(X), [("pad", "u1"), ("values", "f8", X.shape[1])])
    records["values"] = X
    return records["values"]


FORMS = {
    "fortran": np.asfortranarray,
    "strided": lambda X: X.repeat(2, axis=0).repeat(3, axis=1)[::2, ::3],
    "some columns": lambda X: np.hstack([X, X])[:, :5],
    "reversed": lambda X: X[::-1, ::-1].copy()[::-1, ::-1],
    "unaligned": unaligned,
    "big-endian": lambda X: X.astype(">f8"),
    "int8": lambda X: X.astype(np.int8),
    "longdouble": lambda X: X.astype(np.longdouble),
    "object": lambda X: X.astype(object),
    "list": np.ndarray.tolist,
    "masked": lambda X: np.ma.masked_greater(X, 1000),
    "pandas": lambda X: pd.DataFrame(X, columns=NAMES),
    "pandas in pieces": lambda X: pd.DataFrame(columns(X), copy=False),
    "pandas nullable": lambda X: pd.DataFrame(columns(X), dtype="Float64"),
    "polars floats": lambda X: pl.concat(
        [pl.DataFrame(columns(X[:77])), pl.DataFrame(columns(X[77:]))]
    ),
    "pandas mixed": lambda X: pd.DataFrame(columns(X)).astype(
        {"a": "Int64", "b": "float16", "c": "double[pyarrow]", "d": object, "e": "category"}
    ),
    "polars": lambda X: pl.DataFrame(columns(X)).cast({"a": pl.Int16, "b": pl.Decimal(9, 2)}),
    "arrow": lambda X: pa.concat_tables([pa.table(columns(X[:77])), pa.table(columns(X[77:]))]),
    "arrow batch": lambda X: pa.record_batch(columns(X)),
}


@pytest.fixture(params=["whole", "in blocks"])
def _conversion(request, monkeypatch):
    if request.param == "in blocks":
        monkeypatch.setattr(table_module, "_CONVERT_ONCE_BYTES", 0)
        monkeypatch.setattr(table_module, "_CHUNK_BYTES", 2**14)
        monkeypatch.setattr("fastgmm.kernels.cpu.runner._COPY_BYTES", 1)


@pytest.mark.usefixtures("_conversion")
@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_the_same_values_gives_the_same_bits(form):
    X = np.round(4 * problem(3000, 5, 2, "full", spread=6)[0])
    expected = GaussianMixture(2, random_state=0).fit(X)
    given = FORMS[form](X)
    fitted = GaussianMixture(2, random_state=0).fit(given)
    assert_close(parameters(fitted), parameters(expected), 0)
    np.testing.assert_array_equal(fitted.predict_proba(given), expected.predict_proba(X))
    has_names = form.split()[0] in ("pandas", "polars", "arrow")
    assert list(getattr(fitted, "feature_names_in_", [])) == NAMES * has_names


@pytest.mark.usefixtures("_conversion")
@pytest.mark.parametrize("form", [np.array, pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_bad_values_are_located(form, value, word, dtype):
    X = problem(30_000, 3, 2, "full")[0].astype(dtype)
    mixture, normal = (
        GaussianMixture(2, random_state=0).fit(form(X)),
        MultivariateNormal().fit(form(X)),
    )
    X[23_456, 2] = value
    names = [
        "fit",
        "predict",
        "predict_proba",
        "score",
        "score_samples",
        "mahalanobis",
        "mean_gradient",
        "bic",
    ]
    calls = [getattr(mixture, name) for name in names] + [
        normal.fit,
        normal.partial_fit,
        normal.score,
    ]
    for call in [*calls, GaussianMixture(2, max_iter=0).fit, GaussianMixture(1, solver="em").fit]:
        with pytest.raises(ValueError, match=f"{word}.* at row 23456, column 2"):
            call(form(X))


GOOD = [1.0, 2.0, 3.0]


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (
            pd.DataFrame({"a": GOOD, "b": pd.array([1, None, 2], "Int64")}),
            r"NaN.*row 1, column 1 \('b'\)",
        ),
        (pl.DataFrame({"a": GOOD, "b": [True, False, None]}), "NaN.*row 2, column 1"),
        (pa.table({"a": [1, 2, None]}), "NaN.*row 2, column 0"),
        (np.ma.masked_equal([[1.0], [2.0], [3.0]], 2), "NaN.*row 1, column 0"),
        (pd.DataFrame({"a": GOOD, "kind": list("xyz")}), r"column 1 \('kind'\) holds text"),
        (pd.DataFrame({"a": pd.Categorical(list("xyz"))}), "column 0.*category"),
        (pd.DataFrame({"a": pd.date_range("2020", periods=3)}), "column 0.*datetime"),
        (pd.DataFrame({"a": [1j, 2, 3]}), "column 0.*complex"),
        (pl.DataFrame({"kind": list("xyz")}), "column 0.*text"),
        (np.array([[1, 2], [3, "n/a"]], object), "'n/a' at row 1, column 1"),
        ([[1, 2], [3, "n/a"]], "'n/a'.* at row 1, column 1"),
        (np.array([["1", "2"], ["3", "4"]]), "text"),
        (np.zeros((3, 2), "M8[s]"), "datetime64"),
        (np.ones((3, 2), complex), "Complex"),
        (scipy.sparse.eye(3).tocsr(), "Sparse"),
        (np.empty((0, 2)), "0 sample"),
        (np.empty((3, 0)), "0 feature"),
        (np.ones(3), "2D array"),
        (np.ones((1, 2)), "n_samples >= n_components"),
        (np.array([[0.0], [1e200], [-1e200]]), "overflow"),
    ],
)
def test_bad_input_is_named(X, message):
    with pytest.raises((TypeError, ValueError), match=message):
        GaussianMixture(2).fit(X)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, -1, 1], "is -1.0 at row 1"),
        ([1, 1, np.nan], "is nan at row 2"),
        ([np.inf, 1, 1], "is inf at row 0"),
        ([0, 0, 0], "zero for all rows"),
        ([1, 1], "shape"),
        ([[1], [1], [1]], "shape"),
        (["a", "b", "c"], "real numbers"),
        ([1, 0, 0], "n_samples = 1 .rows with positive"),
    ],
)
def test_bad_weights_are_named(weights, message):
    with pytest.raises(ValueError, match=message):
        GaussianMixture(2).fit(np.eye(3), sample_weight=weights)


@pytest.mark.parametrize("scale", [1e-60, 1e160])
def test_weights_of_any_magnitude_work_in_float32(scale):
    X, model = problem(500, 3, 2, "full")
    fitted = textbook(X.astype(np.float32), model, sample_weight=np.full(500, scale))
    assert_close(parameters(fitted), parameters(textbook(X, model)), 1e-4)


def test_columns_are_matched_by_name():
    frame = pd.DataFrame(two_groups(), columns=["a", "b"])
    fitted = GaussianMixture(2).fit(frame)
    np.testing.assert_array_equal(fitted.predict(frame[["b", "a"]]), fitted.predict(frame))
    with pytest.raises(ValueError, match=r"unseen at fit time:\n- c\n.*missing:\n- b"):
        fitted.predict(frame.rename(columns={"b": "c"}))
    with pytest.raises(ValueError, match="X has 3 features"):
        fitted.predict(np.ones((1, 3)))
    with pytest.warns(UserWarning, match="does not have valid feature names"):
        fitted.predict(frame.to_numpy())
    assert not hasattr(fitted.fit(frame.to_numpy()), "feature_names_in_")


def test_samples_follow_the_weights():
    weights = np.zeros(600_000)
    weights[:100_000], weights[-100_000:] = 1, 3
    batch = Table.open(np.zeros((600_000, 1)), weighted(weights)).draw(
        1000, np.random.default_rng(0)
    )
    rows, repeats = batch.positions, batch.weights
    assert weights[rows].min() > 0
    assert repeats[rows < 100_000].sum() == 250
    assert repeats.sum() == 1000


@pytest.mark.parametrize("form", ["memmap", "int16", "pandas", "polars"])
def test_memory_beyond_input_and_output_is_bounded(form, tmp_path):
    rng = np.random.default_rng(0)
    X = (
        rng.standard_normal((4_000_000, 8), np.float32) * 9
        + rng.integers(2, size=(4_000_000, 1), dtype="i1") * 50
    )
    if form == "memmap":
        np.save(tmp_path / "x.npy", X)
        X = np.load(tmp_path / "x.npy", mmap_mode="r")
    else:
        convert = {
            "int16": np.int16,
            "pandas": lambda X: pd.DataFrame(X).astype({0: int}),
            "polars": pl.DataFrame,
        }
        X = convert[form](X)
    weights = np.ones(len(X), np.uint8)
    model = fit_quietly(GaussianMixture(2, random_state=0), X[:50_000])  # compiles
    tracemalloc.start()
    try:
        model.fit(X, sample_weight=weights)
        fit_peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.reset_peak()
        labels = model.predict(X)
        predict_peak = tracemalloc.get_traced_memory()[1] - labels.nbytes
    finally:
        tracemalloc.stop()
    assert max(fit_peak, predict_peak) < 40e6


@pytest.mark.parametrize(
    "kind", [pl.DataFrame, pa.table, pa.record_batch, partial(pd.DataFrame, copy=False)]
)
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_separate_columns_are_read_in_place(kind, dtype):
    X = np.random.default_rng(0).normal(size=(20_011, 3)).astype(dtype)
    X[-1] = 1e30 if dtype is np.float32 else 1e200  # its distances overflow
    frame = kind({name: X[:, j].copy() for j, name in enumerate("cab")})[5:]
    assert isinstance(Table.open(frame).in_place(X.dtype), Columns)
    on_frame, on_array = (
        GaussianMixture(2, random_state=0).fit(rows[:-1]) for rows in (frame, X[5:])
    )
    np.testing.assert_array_equal(on_frame.covariances_, on_array.covariances_)
    np.testing.assert_array_equal(on_frame.predict_proba(frame), on_array.predict_proba(X[5:]))
