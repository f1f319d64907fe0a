"""A table for `compare`, on Linux: the first fit ever, memory, and the delay of Ctrl-C."""

import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.dashboard.measure import print_header, print_row, timed
from benchmarks.dashboard.shapes import SCALE, Shape, clusters
from fastgmm import GaussianMixture


def first_fit(family):
    script = (
        "import fastgmm, numpy; X = numpy.random.rand(100_000, 5);"
        f"fastgmm.GaussianMixture(3, covariance_type={family!r}).fit(X).predict(X)"
    )
    with tempfile.TemporaryDirectory() as cache:
        env = os.environ | {"NUMBA_CACHE_DIR": cache}
        return timed(partial(subprocess.run, [sys.executable, "-c", script], env=env, check=True))[
            0
        ]


def extra_megabytes(call):
    """Return the rise in peak resident memory during a call, less the array that it returns."""

    def resident(field):
        return 1024 * int(re.search(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[1])

    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before, result = resident("VmRSS"), call()
    return max(resident("VmHWM") - before - getattr(result, "nbytes", 0), 0) / 1e6


def interrupt_delay(shape):
    """Return the longest delay of Ctrl-C, pressed at several moments of a fit."""
    X = np.random.default_rng(0).standard_normal((int(shape.n * SCALE) + shape.k, shape.d))
    model, delays = GaussianMixture(shape.k, covariance_type=shape.family, tol=0), [0.0]
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    for moment in (0.3, 1.5, 4.0, 9.0) if SCALE >= 1 else (0.3,):
        timer = threading.Timer(moment, os.kill, (os.getpid(), signal.SIGINT))
        start = time.perf_counter()
        try:
            timer.start()
            timed(partial(model.fit, X))
            timer.cancel()
        except KeyboardInterrupt:
            delays.append(time.perf_counter() - start - moment)
    return max(delays)


def footprint():
    import pandas as pd
    import polars as pl

    print_header("Start-up and memory", "what", "fastgmm")
    for family in ["full", "diag"][: 2 if SCALE >= 1 else 1]:
        print_row(
            f"import, fit and predict with an empty cache, {family}", f"{first_fit(family):.1f} s"
        )
    shape = Shape(20_000_000, 16, 16, "full")
    X = clusters(shape, dtype="float32")[0]
    for name, form in ("NumPy", np.asarray), ("pandas", pd.DataFrame), ("Polars", pl.DataFrame):
        rows, model = form(X), GaussianMixture(shape.k, random_state=0)
        sizes = [
            f"{extra_megabytes(partial(call, rows)):.0f}" for call in (model.fit, model.predict)
        ]
        print_row(
            f"extra memory of `fit` and `predict`, {shape}, float32, {name}",
            " and ".join(sizes) + " MB",
        )
    for shape in (
        Shape(50_000_000, 4, 64, "full"),
        Shape(20_000, max(int(3000 * SCALE), 2), 4, "full"),
        Shape(500_000, 39, 4096, "diag"),
    ):
        print_row(f"delay of Ctrl-C, {shape}", f"{interrupt_delay(shape):.2f} s")
