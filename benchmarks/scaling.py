"""Tables for `compare`: files, streams, Dask and Spark."""

import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import fastgmm
from benchmarks.dashboard.measure import best_time, print_header, print_row, timed
from benchmarks.dashboard.shapes import MEDIUM, SCALE, SEPARATIONS, SHAPES, Shape, clusters
from benchmarks.local_clusters import dask_client, spark_session
from fastgmm import GaussianMixture

MLLIB_ITERATIONS = 30  # of its default 100, so the lead is a lower bound
_FIT_IN_A_NEW_PROCESS = """
import json, re, sys, time, fastgmm
model = fastgmm.GaussianMixture(16, random_state=0)
start = time.perf_counter()
model.fit(fastgmm.scan(sys.argv[1:]))
peak = int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1])
print(json.dumps([time.perf_counter() - start, model.n_iter_, peak * 1024]))
"""


def as_arrow(X):
    return pa.table(list(np.ascontiguousarray(X.T)), [f"x{j}" for j in range(X.shape[1])])


def write_parquet(folder, shape, n_files, dtype="float32"):
    """Write files of different rows from one mixture, with pyarrow's default settings."""
    X, means = clusters(shape._replace(n=1_000_000), dtype=dtype)
    model = GaussianMixture(shape.k, means_init=means).fit(X)
    paths = [Path(folder, f"part-{number}.parquet") for number in range(n_files)]
    for seed, path in enumerate(paths):
        rows = model.sample(max(int(shape.n * SCALE), 2000), seed)[0].astype(dtype)
        pq.write_table(as_arrow(rows), path)
    return paths


def files():
    """Fit 20M to 200M rows of Parquet, and set a pass beside its two parts."""
    columns = (
        "rows",
        "fit, s",
        "iterations",
        "peak memory, MB",
        "pass, s",
        "pyarrow's read + a pass in memory, s",
        "ratio",
    )
    print_header("Parquet, 8 float32 columns, K=16, full", *columns)
    with tempfile.TemporaryDirectory() as folder:
        paths = write_parquet(folder, Shape(10_000_000, 8, 16, "full"), 20)
        for some in paths[:2], paths[:6], paths:
            command = [sys.executable, "-W", "ignore", "-c", _FIT_IN_A_NEW_PROCESS, *some]
            seconds, n_iter, peak = json.loads(subprocess.check_output(command))
            X = np.column_stack(pq.read_table(some[0]).columns)
            model, scan = GaussianMixture(16, random_state=0).fit(X), fastgmm.scan(some)
            in_memory = len(some) * best_time(partial(model.statistics, X))[0]
            reading = best_time(lambda some=some: [len(pq.read_table(p)) for p in some], 3, 10)[0]
            model.feature_names_in_ = np.array(scan.columns, object)
            whole = best_time(partial(model.statistics, scan), 3, 10)[0]
            fit = f"{len(X) * len(some) / 1e6:g}M", f"{seconds:.1f}", n_iter, f"{peak / 1e6:.0f}"
            parts = f"{reading:.2f} + {in_memory:.2f}", f"{whole / (reading + in_memory):.2f}"
            print_row(*fit, f"{whole:.2f}", *parts)


def streams():
    """Count the passes of fits on sorted rows, and try `partial_fit` on shuffled ones."""
    columns = "passes when sorted", "gain over shuffled", "`partial_fit`'s gain", "its µs per row"
    print_header("Streams; gains in log-likelihood per row", "data", *columns)
    for shape in (SHAPES[i]._replace(n=2_000_000) for i in (0, 1, 2, 5, 6, 7, 8)):
        for separation in SEPARATIONS:
            X, _ = clusters(shape, separation, "float32")
            make = partial(GaussianMixture, shape.k, covariance_type=shape.family, random_state=0)
            shuffled, calls = make().fit(X), []
            best, parts = shuffled.score(X), np.array_split(X[shuffled.predict(X).argsort()], 40)
            ordered = make().fit(fastgmm.batches(lambda c=calls, p=parts: c.append(1) or p))
            seconds, online = timed(
                partial(make().partial_fit, iter(np.array_split(X, len(X) // 2000)))
            )
            gains = (f"{model.score(X) - best:+.4f}" for model in (ordered, online))
            print_row(f"{shape}, {separation}", len(calls), *gains, f"{seconds / len(X) * 1e6:.2f}")


def dask():
    """Time a pass on two single-threaded workers beside one on two threads in memory."""
    import dask.array

    print_header("A pass on Dask, seconds", "data", "in memory", "two workers", "ratio")
    shape = MEDIUM._replace(n=20_000_000)
    X, means = clusters(shape)
    model = GaussianMixture(shape.k, means_init=means).fit(X[:200_000])
    in_memory = best_time(partial(model.set_params(n_jobs=2).statistics, X), 5, 20)[0]
    with dask_client(memory_limit=0) as client:
        parts = client.scatter(np.array_split(X, 16))
        shapes = [part.shape for part in np.array_split(X, 16)]
        blocks = [
            dask.array.from_delayed(*pair, X.dtype) for pair in zip(parts, shapes, strict=True)
        ]
        rows = dask.array.concatenate(blocks).persist()
        seconds = best_time(partial(model.set_params(n_jobs=None).statistics, rows), 6, 30)[0]
    print_row(shape, f"{in_memory:.2f}", f"{seconds:.2f}", f"{seconds / in_memory:.2f}")


def spark():
    """Fit one cached DataFrame with our defaults and with MLlib's."""
    from pyspark.ml.clustering import GaussianMixture as MLlibMixture
    from pyspark.ml.feature import VectorAssembler

    columns = (
        "MLlib, s",
        "its iterations",
        "fastgmm, s",
        "lead",
        "gain per row",
        "over EM from the true means",
    )
    print_header("A default fit on Spark, two cores", "data", *columns)
    shape = MEDIUM._replace(n=2_000_000)
    with spark_session(memory="8g") as session, tempfile.TemporaryDirectory() as folder:
        X, means = clusters(shape)
        pq.write_table(table := as_arrow(X), path := f"{folder}/rows", row_group_size=2**16)
        assembler = VectorAssembler(inputCols=table.column_names, outputCol="features")
        frame = assembler.transform(session.read.parquet(path)).select("features").cache()
        frame.count()
        ours, model = timed(partial(GaussianMixture(shape.k, random_state=0).fit, frame))
        peer = MLlibMixture(k=shape.k, seed=0, maxIter=MLLIB_ITERATIONS if SCALE >= 1 else 2)
        theirs, fitted = timed(partial(peer.fit, frame))
        gain = model.score(X) - fitted.summary.logLikelihood / len(X)
        margin = model.score(X) - GaussianMixture(shape.k, means_init=means).fit(X).score(X)
        figures = (
            f"{theirs:.0f}",
            fitted.summary.numIter,
            f"{ours:.1f}",
            f"{theirs / ours:.0f}x",
        )
        print_row(shape, *figures, f"{gain:+.4f}", f"{margin:+.4f}")
