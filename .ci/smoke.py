"""One use of each dependency, for a run at the oldest releases that we allow."""

import subprocess
import sys

import dask.array
import dask.dataframe
import matplotlib
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset
from numpy.testing import assert_allclose

import fastgmm

rng = np.random.default_rng(0)
X = (rng.normal(size=(2000, 2)) + 8 * rng.integers(2, size=(2000, 1))).astype("f2").astype(float)
frame = pd.DataFrame(X, columns=["a", "b"])
frame.to_parquet("t.parquet")
frame.to_csv("t.csv")
vectors = pa.table({"emb": X.tolist()})

for rows in [
    frame.astype({"a": "float16"}),
    pa.table({"a": X[:, 0].astype("f2"), "b": X[:, 1]}),
    vectors,
    vectors.to_pandas()["emb"],
    fastgmm.scan("t.parquet"),
    fastgmm.scan("t.csv"),
    pyarrow.dataset.dataset("t.parquet"),
    dask.array.from_array(X, chunks=500).persist(),
    dask.dataframe.from_pandas(frame, npartitions=2).persist(),
]:
    normal = fastgmm.MultivariateNormal().fit(rows)
    assert_allclose(normal.mean_, X.mean(axis=0))
    assert_allclose(np.asarray(normal.score_samples(rows)).mean(), normal.score(rows))
    normal.annotate(rows)

model = fastgmm.GaussianMixture(2, random_state=0, verbose=1).fit(frame)
assert_allclose(model.to_sklearn().score(frame), model.score(frame))
bayesian = fastgmm.BayesianGaussianMixture(3, random_state=0).fit(frame)
assert_allclose(bayesian.score(frame), model.score(frame), atol=0.1)
matplotlib.use("agg")
fastgmm.plot.pairs(model, frame)
model.save("model")
subprocess.run(
    [sys.executable, "-m", "fastgmm", "predict", "model", "t.csv", "-o", "o.csv"], check=True
)
assert (pd.read_csv("o.csv")["label"] == model.predict(frame)).all()
