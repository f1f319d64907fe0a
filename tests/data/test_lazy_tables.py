"""Arrow datasets, Polars lazy frames and DuckDB relations."""

import re
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastgmm
from fastgmm import GaussianMixture, MultivariateNormal
from tests.helpers import assert_close, parameters, problem, textbook

X, START = problem(30_000, 2, 2, "full", spread=6)
NAMES = ["a.b", '^"c"$']
FRAME = pd.DataFrame(X, columns=NAMES).assign(id=np.arange(len(X)), town="Ulm", day=pd.Timestamp(0))
READERS = {
    "dataset": lambda path, least: ds.dataset(path).filter(ds.field("id") >= least),
    "scanner": lambda path, least: ds.dataset(path).scanner(filter=ds.field("id") >= least),
    "polars": lambda path, least: pl.scan_parquet(path).filter(pl.col("id") >= least),
    "duckdb": lambda path, least: duckdb.connect().read_parquet(path).filter(f"id >= {least}"),
}
pytestmark = pytest.mark.usefixtures("small_pool")


@pytest.fixture(params=READERS)
def lazily(request, tmp_path, monkeypatch):
    monkeypatch.setattr("fastgmm.io.spool._CHUNK_BYTES", 2**14)
    monkeypatch.setattr("fastgmm.io.spool.PIECE_BYTES", 2**16)
    monkeypatch.setattr("fastgmm.data.lazy_tables.batch_rows", lambda row_bytes: 4096)

    def read(frame, least=0):
        path = str(tmp_path / f"{len(list(tmp_path.iterdir()))}.parquet")
        pq.write_table(pa.table(frame), path, row_group_size=7000)
        return READERS[request.param](path, least)

    return read


def test_every_call_gives_what_it_does_in_memory(lazily):
    weights, rows = FRAME.id[100:] % 3 / 2, FRAME[100:]
    table = lazily(FRAME.assign(w=FRAME.id % 3 / 2), 100)
    model = textbook(table, START, 2, "w")
    assert model.feature_names_in_.tolist() == NAMES
    assert_close(parameters(model), parameters(textbook(X[100:], START, 2, weights)), 1e-9)
    assert model.bic(table, "w") == pytest.approx(model.bic(rows, weights))
    assert_allclose(model.predict_proba(table), model.predict_proba(rows))
    found = model.annotate(table, ["town", "id"]).read_all()
    assert_array_equal(found["id"], rows.id)
    assert_array_equal(found["label"], model.predict(rows))
    assert_allclose(GaussianMixture().partial_fit(table).means_[0, :2], X[100:].mean(axis=0))
    labels = (model := GaussianMixture(2, random_state=0)).fit_predict(table, sample_weight="w")
    assert_array_equal(labels, model.predict(rows))


def test_imputing(lazily):
    holed = FRAME.assign(**{NAMES[0]: FRAME[NAMES[0]].mask(FRAME.id % 5 == 0)})
    model = MultivariateNormal().fit(lazily(FRAME))
    found = model.impute(lazily(holed), "id", return_variance=True)
    for reader, expected in zip(
        found, model.impute(holed, "id", return_variance=True), strict=True
    ):
        assert_allclose(reader.read_pandas(), expected)


def test_embeddings_and_decimals(lazily):
    table = lazily(pa.table({"id": FRAME.id, "emb": list(X), "price": [Decimal("1.5")] * len(X)}))
    with pytest.raises(ValueError, match=r"\['emb'\] or \['price'\]"):
        MultivariateNormal().fit(table)
    model = MultivariateNormal().fit(table, sample_weight="price")
    assert model.n_samples_seen_ == 1.5 * len(X)
    assert_allclose(model.mean_, X.mean(axis=0))
    assert_allclose(model.score_samples(table), model.score_samples(X))


def test_no_rows_and_bad_rows(lazily):
    model, nothing = MultivariateNormal().fit(FRAME[NAMES]), lazily(FRAME, len(X))
    assert model.score_samples(nothing).shape == (0,)
    assert model.annotate(nothing, "id").schema.field("id").type == pa.int64()
    with pytest.raises(ValueError, match="0 sample"):
        GaussianMixture().fit(nothing)
    holed = FRAME.copy()
    holed.iloc[23_456, 0] = np.nan
    for call in GaussianMixture(2).fit, model.score:
        with pytest.raises(ValueError, match=r"NaN.* row 23456, column 0 \('a.b'\)"):
            call(lazily(holed))


def test_unused_columns_are_not_computed():
    model = MultivariateNormal().fit(frame := pd.DataFrame(X, columns=["a", "b"]))
    for query in [
        duckdb.connect().from_df(frame).project("*, error('computed')::double as c"),
        pl.LazyFrame(frame).with_columns(c=pl.col("a").cast(str).cast(int)),
    ]:
        assert model.score(query) == pytest.approx(model.score(frame))


@pytest.mark.parametrize("kind", [GaussianMixture, MultivariateNormal])
def test_a_fit_runs_a_query_once(kind):
    query = duckdb.connect().sql("select 1e9 + random() a from range(80000) where random() < 0.5")
    assert kind().fit(query).n_samples_seen_ == pytest.approx(40_000, rel=0.05)
    with pytest.raises(ValueError, match="sample_weight must be the name of a column"):
        kind().fit(query, sample_weight=np.ones(40_000))


def test_annotations_outlive_the_connections_next_query():
    model, connection = MultivariateNormal().fit(pd.DataFrame({"a": X[:, 0]})), duckdb.connect()
    scores = model.annotate(connection.sql("select sin(range) a from range(1500000)"))
    assert connection.sql("select 1").fetchall() == [(1,)]
    assert len(scores.read_all()) == 1_500_000


def test_partition_keys_are_no_features(tmp_path):
    FRAME[NAMES].assign(year=2020 + FRAME.id % 2).to_parquet(tmp_path, partition_cols=["year"])
    model = MultivariateNormal().fit(ds.dataset(tmp_path, partitioning="hive"))
    assert_allclose(model.mean_, X.mean(axis=0))


def test_the_refusal_of_a_delta_table_gives_code_that_works(tmp_path):
    from deltalake import DeltaTable, write_deltalake

    frame = FRAME.set_axis(["a", "b", "id", "town", "day"], axis=1).drop(columns="day")
    write_deltalake(tmp_path, frame.assign(a=1e6))
    write_deltalake(tmp_path, frame, mode="overwrite")
    DeltaTable(tmp_path).delete("id < 100")
    with pytest.raises(ValueError, match="Delta table") as refusal:
        fastgmm.scan(tmp_path)
    code = re.search(r"model\.fit\(.*\)", str(refusal.value))[0]
    for model in [
        eval(code, {"model": MultivariateNormal(), "polars": pl}),
        MultivariateNormal().fit(DeltaTable(tmp_path).to_pyarrow_dataset()),
    ]:
        assert_allclose(model.mean_, X[100:].mean(axis=0))
