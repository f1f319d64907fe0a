"""Which columns of a frame are the features, what they hold, and how a model finds them again."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastgmm
from fastgmm import GaussianMixture, GaussianMixtureIC, MultivariateNormal
from tests.helpers import two_groups

X = two_groups()
FRAME = pd.DataFrame(X, columns=["a", "b"])
ROWS = X.astype("f2").astype("f4")
LISTS = pa.array(list(ROWS))
VECTORS = {
    "list": LISTS,
    "sliced": pa.concat_arrays([LISTS[:3], LISTS])[3:],
    "chunked": pa.chunked_array([LISTS[:0], LISTS[:7], LISTS[7:]]),
    "large": LISTS.cast(pa.large_list(pa.float32())),
    "view": pa.ListViewArray.from_arrays(
        np.arange(len(X), dtype="i4")[::-1] * 2, [2] * len(X), ROWS[::-1].ravel()
    ),
    "halves": pa.FixedSizeListArray.from_arrays(ROWS.astype("f2").ravel(), 2),
    "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(ROWS),
}
LIBRARIES = {
    "arrow": lambda table: table,
    "polars": pl.from_arrow,
    "pandas": pa.Table.to_pandas,
    "pandas on arrow": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
}
every_library = pytest.mark.parametrize("convert", LIBRARIES.values(), ids=LIBRARIES)


@every_library
@pytest.mark.parametrize("form", VECTORS)
def test_an_embedding_is_chosen_and_remembered(form, convert):
    if form == "view" and convert is pl.from_arrow:
        pytest.skip("Polars has no list views.")
    table = pa.table({"pk": np.arange(len(X)), "price": X[:, 0] ** 2, "emb": VECTORS[form]})
    whole = convert(table)
    with pytest.raises(ValueError, match=r"embedding, 'emb'.*\['emb'\] or \['pk', 'price'\]"):
        GaussianMixture().fit(whole)
    expected = GaussianMixture().fit(ROWS)
    for given in whole["emb"], convert(table.select(["emb"])):
        model = GaussianMixture().fit(given)
        assert model.means_.dtype == np.float32
        assert_allclose(model.covariances_, expected.covariances_, rtol=1e-6)
    assert_allclose(model.score_samples(whole), expected.score_samples(ROWS), rtol=1e-5)
    assert_allclose(model.impute(whole), ROWS)
    assert_array_equal(model.annotate(whole, "pk")["pk"], np.arange(len(X)))
    assert_allclose(np.stack(np.asarray(model.impute(whole, "pk")["imputed"])), ROWS)


@every_library
def test_gaps_and_faults_in_an_embedding(convert):
    model = MultivariateNormal().fit(convert(pa.table({"emb": X.tolist()})))
    holed = convert(pa.table({"emb": [None, [1.0, None], [1.0, 2.0]]}))
    assert_allclose(model.impute(holed), model.impute([[np.nan] * 2, [1, np.nan], [1, 2]]))
    assert_allclose(model.impute(holed[:1]), [model.mean_])
    with pytest.raises(ValueError, match=r"NaN.*row 0"):
        model.score(holed)
    with pytest.raises(ValueError, match=r"'emb' must hold lists of one.* 1 values at row 1"):
        model.score(convert(pa.table({"emb": [[1.0, 2.0], [1.0]]})))
    with pytest.raises(ValueError, match="holds list, not real numbers"):
        model.fit(convert(pa.table({"emb": [["1", "2"], ["3", "4"]]})))


@every_library
@pytest.mark.parametrize("call", ["predict_proba", "score", "bic", "mahalanobis", "mean_gradient"])
def test_every_call_takes_columns_by_name(call, convert):
    model = GaussianMixture(2, random_state=0).fit(FRAME)
    wider = convert(pa.table({"b": X[:, 1], "town": ["Ulm"] * len(X), "emb": LISTS, "a": X[:, 0]}))
    assert_array_equal(getattr(model, call)(wider), getattr(model, call)(FRAME))


def by_groups(frame, path):
    return fastgmm.fit_groups(GaussianMixture(), frame, np.zeros(len(X)))[0]


def saved(frame, path):
    MultivariateNormal().fit(frame).save(path)
    return fastgmm.load(path)


def chosen(frame, path):
    with pytest.warns(match="largest that was tried"):
        GaussianMixtureIC((1, 2), random_state=0).fit(frame).save(path)
    return fastgmm.load(path)


ROUTES = {
    "saved": saved,
    "pickled": lambda frame, _: pickle.loads(pickle.dumps(GaussianMixture().fit(frame))),
    "adapted": lambda frame, _: GaussianMixture().fit(frame).adapt(X),
    "marginal": lambda frame, _: GaussianMixture().fit(frame).marginal([0, 1]),
    "streamed": lambda frame, _: GaussianMixture().partial_fit(frame).partial_fit(X),
    "streamed normal": lambda frame, _: MultivariateNormal().partial_fit(frame).partial_fit(X),
    "updated": lambda frame, _: (model := GaussianMixture().fit(frame)).update(model.statistics(X)),
    "chosen": chosen,
    "winner": lambda frame, path: chosen(frame, path).best_estimator_,
    "groups": by_groups,
    "groups of normals": lambda f, _: fastgmm.fit_groups(MultivariateNormal(), f, [0] * len(X))[0],
}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("columns", [["emb"], [2021, 2020]])
def test_columns_are_remembered(route, columns, tmp_path):
    wide = pd.DataFrame({"other": list(-X), 2020: X[:, 1], "emb": list(X), 2021: X[:, 0]})
    model = ROUTES[route](wide[columns], tmp_path / "model")
    assert_allclose(model.score_samples(wide), model.score_samples(X))
    with pytest.raises(ValueError, match="embedding"):
        model.set_params(random_state=0).fit(wide)


def test_parts_of_a_model_remember_their_own_columns(tmp_path):
    np.save(path := tmp_path / "t.npy", wide := np.column_stack([X, X**2]))
    model = MultivariateNormal().fit(fastgmm.scan(path, [3, 0, 1]))
    for part, own in (model.marginal([2, 0]), [1, 3]), (model.condition({1: 0.5}), [3, 1]):
        assert_allclose(part.score_samples(fastgmm.scan(path)), part.score_samples(wide[:, own]))
    assert model.fit(wide[:, :3]).score(fastgmm.scan(path, exclude=[3])) == model.score(wide[:, :3])


@pytest.mark.parametrize("kind", [pd.Series, pl.Series])
def test_a_named_series_is_one_column(kind):
    model = MultivariateNormal().fit(series := kind(name="a", **_values(kind)))
    assert model.feature_names_in_.tolist() == ["a"]
    assert_allclose(model.mean_, X[:, 0].mean())
    assert_allclose(model.score_samples(series), model.score_samples(FRAME))
    with pytest.raises(ValueError, match=r"lacks the model's column\(s\) \['a'\]"):
        model.score(series.rename("b"))
    with pytest.raises(ValueError, match="Expected 2D"):
        model.fit(kind(**_values(kind)))


def _values(kind):
    return {"data" if kind is pd.Series else "values": X[:, 0]}


@pytest.mark.parametrize("name", [None, "customer"])
def test_an_index_is_no_feature(name):
    table = pa.Table.from_pandas(some := FRAME[FRAME.a > 1].rename_axis(name))
    forms = [table, table.to_batches()[0], fastgmm.batches(table.to_batches)]
    for given in forms + [pl.from_arrow(table)] * (name is None):
        assert_allclose(MultivariateNormal().fit(given).mean_, some.mean())


@pytest.mark.parametrize("before", ["", "import pandas; pandas.read_parquet(path)"])
def test_a_period_is_no_number_whatever_was_imported(before, tmp_path):
    path = tmp_path / "t.parquet"
    FRAME.assign(month=pd.period_range("2000", periods=len(X), freq="M")).to_parquet(path)
    code = f"""import sys; path = sys.argv[1]; {before}
import pyarrow.parquet as pq
from fastgmm.data.kinds import kinds_of
print(*kinds_of(pq.read_table(path), ["a", "month"]))"""
    shown = subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True)
    assert shown.stdout == "number timestamp\n"
    with pytest.raises(ValueError, match=r"'month'.* holds timestamp"):
        MultivariateNormal().fit(pq.read_table(path))


@every_library
@pytest.mark.parametrize("stored", [pa.timestamp("s"), pa.duration("s"), pa.date32()])
def test_missing_times_are_no_numbers(convert, stored):
    model = MultivariateNormal(missing="marginalize").fit(FRAME)
    frame = convert(pa.table({"a": pa.nulls(len(X), stored), "b": X[:, 1]}))
    if getattr(frame["a"], "dtype", None) == np.dtype(object):  # only None, which is missing
        assert model.score(frame) == model.score(FRAME.assign(a=np.nan))
    else:
        with pytest.raises(ValueError, match=r"column 0 \('a'\) holds"):
            model.score(frame)


@pytest.mark.parametrize("fill", [0.0, np.nan, 3.0])
def test_sparse_columns(fill):
    frame = FRAME.round().astype({"a": pd.SparseDtype(float, fill), "b": pd.SparseDtype(int, 0)})
    assert_allclose(MultivariateNormal().fit(frame).mean_, X.round().mean(axis=0))


def test_integer_names_are_kept_and_weights_are_not_features():
    years = FRAME.set_axis([1, 0], axis=1).set_index(np.arange(len(X)) // 2)
    model = GaussianMixture(2, random_state=0).fit(years.assign(w=2), sample_weight="w")
    found = model.annotate(years[[0, 1]], keep=[0])
    assert found[0].equals(years[0])
    assert_array_equal(found["label"], model.predict(X))


@pytest.mark.parametrize("hold", [np.array, lambda rows: fastgmm.batches(lambda: [rows])])
def test_masked_weights_are_refused(hold):
    weights = np.ma.masked_greater(np.arange(len(X)), 9)
    with pytest.raises(ValueError, match=r"not masked.* row 10"):
        MultivariateNormal().fit(hold(X), sample_weight=weights)
    assert MultivariateNormal().fit(hold(X[:5]), sample_weight=weights[:5]).n_samples_seen_ == 10


@pytest.mark.parametrize("rows", [X, FRAME, FRAME["a"], LISTS], ids=range(4))
@pytest.mark.parametrize("pack", [tuple, list, lambda parts: (*parts, parts[1])])
def test_labels_beside_a_batch_are_refused(rows, pack):
    with pytest.raises(ValueError, match=r"labels or weights.*'sample_weight': weights"):
        MultivariateNormal().fit(iter([pack([rows, np.arange(len(X)) % 2])]))


@pytest.mark.filterwarnings("ignore:.*feature names")
@pytest.mark.parametrize("convert", [np.array, *LIBRARIES.values()])
def test_halves_are_computed_as_float32(convert):
    halves = pa.table({"a": ROWS[:, 0].astype("f2"), "b": ROWS[:, 1]})
    model = GaussianMixture().fit(ROWS.astype("f2") if convert is np.array else convert(halves))
    assert model.means_.dtype == np.float32
    assert_allclose(model.covariances_, GaussianMixture().fit(ROWS).covariances_, rtol=1e-6)
