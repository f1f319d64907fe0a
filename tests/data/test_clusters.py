"""What is particular to Dask and to Spark."""

import os
import signal

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from fastgmm import GaussianMixture, MultivariateNormal
from tests.helpers import assert_close, parameters, problem, textbook

pytestmark = pytest.mark.usefixtures("small_pool")
X, START = problem(30_000, 3, 3, "full", spread=6)


@pytest.mark.parametrize("scheduler", ["synchronous", "threads", "distributed"])
def test_dask_array_on_any_scheduler(scheduler, dask_client):
    rows, weights = da.from_array(X, chunks=(2500, 2)), np.arange(len(X)) % 3
    with dask.config.set(scheduler=dask_client if scheduler == "distributed" else scheduler):
        model = textbook(rows, START, 2, da.from_array(weights, chunks=7000))
        labels, probabilities = model.predict(rows), model.predict_proba(rows)
        assert isinstance(labels, da.Array)
        assert (labels.shape, probabilities.shape) == ((30_000,), (30_000, 3))
        assert_array_equal(labels.compute(), model.predict(X))
        assert_allclose(probabilities.compute(), model.predict_proba(X), rtol=1e-12)
        assert_array_equal(model.annotate(rows)["label"].compute(), model.predict(X))
    assert_close(parameters(model), parameters(textbook(X, START, 2, weights)), 1e-9)


def test_dask_array_of_unknown_chunks(dask_client):
    rows = da.from_array(X, chunks=5000)
    normal = MultivariateNormal().fit(rows[rows[:, 0] > 0])
    assert_allclose(normal.mean_, X[X[:, 0] > 0].mean(axis=0))


def test_dask_predictions_are_lazy_and_keep_the_index(dask_client):
    frame = pd.DataFrame(X, np.arange(len(X)) * 2, list("abc"))
    model = textbook(frame, START)
    labels = model.predict(dd.from_pandas(frame, npartitions=3))
    assert isinstance(labels, dd.Series)
    assert labels.compute().index.equals(frame.index)
    unreadable = da.from_delayed(dask.delayed(lambda: 1 / 0)(), (5, 3), float)
    assert textbook(X, START).score_samples(unreadable).shape == (5,)


def test_two_models_predictions_in_one_dask_graph_stay_apart(dask_client):
    frame = pd.DataFrame(X, columns=list("abc"))
    rows, models = dd.from_pandas(frame, npartitions=2), [textbook(frame, START, n) for n in (1, 5)]
    for model, found in zip(
        models, dask.compute(*(m.score_samples(rows) for m in models)), strict=True
    ):
        assert_allclose(found, model.score_samples(frame), rtol=1e-12)


def test_a_killed_dask_worker_changes_nothing(dask_client):
    rows = da.from_array(X, chunks=2000).persist()
    victims = list(dask_client.run(os.getpid).values())[:1]

    def kill(progress):
        if progress.iteration == 2 and victims:
            os.kill(victims.pop(), signal.SIGKILL)

    disturbed = textbook(rows, START, 4, callback=kill)
    assert not victims
    assert_close(parameters(disturbed), parameters(textbook(rows, START, 4)), 0)
    dask_client.wait_for_workers(2)


@pytest.mark.parametrize("as_vector", [False, True])
def test_spark_array_and_vector_columns(spark, as_vector):
    from pyspark.ml.functions import array_to_vector

    frame = spark.createDataFrame(pa.table({"id": np.arange(len(X)), "features": X.tolist()}))
    if as_vector:
        frame = frame.withColumn("features", array_to_vector("features"))
    model = textbook(frame.repartition(3), START, 2)
    assert_close(parameters(model), parameters(textbook(X, START, 2)), 1e-9)
    found = model.annotate(frame, ["id"]).toArrow().sort_by("id")
    assert_array_equal(found["label"], model.predict(X))
    predicted = model.predict(frame)
    assert predicted.columns == ["id", "features", "prediction"]
    row = predicted.where("id = 7").first()
    assert (list(row["features"]), row["prediction"]) == (X[7].tolist(), model.predict(X[7:8])[0])


@pytest.mark.parametrize("driver_bytes", [1, 4000])
def test_spark_merges_large_results_on_the_workers(spark, monkeypatch, driver_bytes):
    monkeypatch.setattr("fastgmm.data.on_spark._DRIVER_BYTES", driver_bytes)
    monkeypatch.setattr("fastgmm.data.on_spark._FAN_IN", 4)
    frame = spark.createDataFrame(pa.table(list(X.T), ["a.b", "c`d", "e f"])).repartition(5)
    assert_close(parameters(textbook(frame, START)), parameters(textbook(X, START)), 1e-9)


def test_spark_counts_the_partitions_that_it_reads(spark):
    """A count needs only the keys, for which Spark would plan fewer partitions."""
    from fastgmm.data.opening import open_source
    from fastgmm.data.source import Request

    settings = {
        "spark.sql.autoBroadcastJoinThreshold": "-1",
        "spark.sql.shuffle.partitions": "6",
        "spark.sql.adaptive.advisoryPartitionSizeInBytes": "400k",
        "spark.sql.adaptive.coalescePartitions.minPartitionSize": "400k",
    }
    before = {name: spark.conf.get(name) for name in settings}
    a, b = (
        spark.createDataFrame(pa.table({"id": np.arange(len(X)), **columns}))
        for columns in ({"a": X[:, 0], "b": X[:, 1]}, {"c": X[:, 2]})
    )
    try:
        for name, value in settings.items():
            spark.conf.set(name, value)
        sampled = a.join(b, "id").drop("id").sample(0.9, seed=1)
        source = open_source(sampled, Request()).for_fitting(5000, rng := np.random.default_rng(0))
        positions = source.draw(5000, rng).positions
        assert len(set(positions)) == len(positions)
        assert source.n_rows == len(sampled.toArrow())
    finally:
        for name, value in before.items():
            spark.conf.set(name, value)


def test_spark_takes_the_vectors_that_a_model_came_from(spark):
    table = pa.table({"id": np.arange(50), "other": (-X[:50]).tolist(), "emb": X[:50].tolist()})
    model = MultivariateNormal().fit(spark.createDataFrame(table.select(["id", "emb"])))
    found = model.annotate(spark.createDataFrame(table), "id").toArrow().sort_by("id")
    assert_allclose(found["log_density"], model.score_samples(X[:50]))
    assert_allclose(found["log_density"], model.score_samples(table))


@pytest.mark.parametrize("route", ["objects", "arrow", "file"])
def test_dask_embeddings_and_series(route, tmp_path):
    rows = X[:600].astype("f4")
    frame = pd.DataFrame({"price": X[:600, 0], "emb": list(rows)})
    frame.to_parquet(tmp_path / "t.parquet")
    with dask.config.set({"scheduler": "synchronous", "dataframe.convert-string": route == "file"}):
        if route == "arrow":
            frame = frame.astype({"emb": pd.ArrowDtype(pa.list_(pa.float32()))})
        lazy = dd.read_parquet(tmp_path) if route == "file" else dd.from_pandas(frame, 3)
        with pytest.raises(ValueError, match=r"\['emb'\] or \['price'\]"):
            MultivariateNormal().fit(lazy)
        for given in lazy[["emb"]], lazy["emb"]:
            model = MultivariateNormal().fit(given)
            assert_allclose(model.mean_, rows.mean(axis=0, dtype=float), rtol=1e-5)
            assert_allclose(model.score_samples(lazy).compute(), model.score_samples(rows), 1e-5)
        assert len(model.annotate(lazy, "price").compute()) == len(model.impute(lazy).compute())
        assert_allclose(MultivariateNormal().fit(lazy["price"]).mean_, X[:600, 0].mean())
        with pytest.raises(ValueError, match="Expected 2D"):
            MultivariateNormal().fit(lazy["price"].rename(None))


def test_spark_columns_that_are_no_features_are_refused(spark):
    for columns, cause in [
        ({"a": [1.0, 2.0], "city": ["x", "y"]}, r"'city'.*text"),
        ({"a": [[1.0], [2.0]], "b": [[1.0], [2.0]]}, "several array or vector columns"),
        ({"a": [[1.0], [2.0, 3.0]]}, "lists of one length|2 features"),
    ]:
        with pytest.raises(ValueError, match=cause):
            GaussianMixture().fit(spark.createDataFrame(pa.table(columns)))


def test_partial_fit_takes_a_dask_array_as_one_batch(dask_client):
    model = GaussianMixture(3, random_state=0)
    for rows in X[:600], X[600:]:
        model.partial_fit(da.from_array(rows, chunks=5000))
    assert model.n_samples_seen_ == len(X)
    assert model.score(X) > GaussianMixture(3, random_state=0).fit(X).score(X) - 0.01


def test_a_lazy_result_is_of_the_model_as_it_was(dask_client):
    model = textbook(X, START)
    lazy, expected = model.score_samples(da.from_array(X)), model.score_samples(X)
    model.means_ += 100
    assert_allclose(lazy.compute(), expected)
