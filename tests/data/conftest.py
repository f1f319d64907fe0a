"""Real clusters on loopback, and the same rows in every kind of source."""

import os
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest

import fastgmm
from benchmarks import local_clusters


@pytest.fixture(scope="package")
def dask_client():
    with local_clusters.dask_client() as client:
        yield client


@pytest.fixture(scope="package")
def spark():
    with local_clusters.spark_session() as session:
        yield session


@pytest.fixture
def small_pool(monkeypatch):
    """Make 20,480 rows the most that are gathered, so that 30,000 are fitted where they lie."""
    monkeypatch.setattr("fastgmm.search.constants.LARGEST_BYTES", 2**12)


@pytest.fixture(params=["parquet", "csv", "stream", "dask", "spark"])
def hold(request, tmp_path):
    """Return a function that puts a frame's rows, cut at given places, into one kind of source."""

    def held(frame, cuts=()):
        folder = tmp_path / str(len(os.listdir(tmp_path)))
        folder.mkdir()
        edges = [0, *cuts, len(frame)]
        parts = [frame.iloc[a:b] for a, b in pairwise(edges)]
        if request.param == "stream":
            return fastgmm.batches(lambda: iter(parts))
        if request.param == "dask":
            import dask.dataframe

            request.getfixturevalue("dask_client")
            return dask.dataframe.from_map(pd.DataFrame, parts, meta=frame.iloc[:0])
        for number, part in enumerate(parts):
            if request.param == "csv":
                part.to_csv(folder / f"{number}.csv", index=False)
            else:
                part.to_parquet(folder / f"{number}.parquet", index=False)
        if request.param == "spark":
            read = request.getfixturevalue("spark").read.parquet
            whole, *rest = [read(str(folder / f"{n}.parquet")) for n in range(len(parts))]
            for part in rest:
                whole = whole.union(part)
            return whole
        return fastgmm.scan(folder)

    return held


@pytest.fixture
def collect():
    """Return a function that brings any result into memory, as an array or a pandas frame."""

    def collected(result, column=None):
        if hasattr(result, "toArrow"):
            frame = result.toArrow().to_pandas()
            return frame if column is None else np.array(frame[column].tolist())
        if hasattr(result, "read_pandas"):
            return result.read_pandas()
        result = result.compute() if hasattr(result, "compute") else result
        return result if column is None else np.asarray(result)

    return collected
