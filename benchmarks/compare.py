"""Time fastgmm beside its peers in one run, and print Markdown tables.

python -m benchmarks.compare [TABLE ...]
"""

import argparse
import platform
from importlib.metadata import version
from statistics import geometric_mean

import numpy as np

import fastgmm
from benchmarks.ablation import ablation
from benchmarks.calls import calls, command
from benchmarks.dashboard.measure import milliseconds, print_header, print_row
from benchmarks.dashboard.shapes import SHAPES, clusters, fixed_start
from benchmarks.default_fits import fits, large, optima
from benchmarks.footprint import footprint
from benchmarks.peers import HAS_ONEDAL, run_fastgmm, run_onedal, run_scikit_learn
from benchmarks.real_tables import bayesian, groups, missing
from benchmarks.scaling import dask, files, spark, streams
from benchmarks.sweeps import arithmetic, sweeps

ITERATIONS = 10


def iterations():
    """Time whole fits of a fixed length from one start, and check that all reach one likelihood."""
    columns = "scikit-learn", "oneDAL", "fastgmm", "lead", "1 thread / all"
    for dtype in "float64", "float32":
        print_header(f"Milliseconds per EM iteration, {dtype}", "shape", *columns)
        leads = []
        for shape in SHAPES:
            X, means = clusters(shape, dtype=dtype)
            start = fixed_start(shape, means, ITERATIONS)
            ours, model = run_fastgmm(X, start)
            serial, _ = run_fastgmm(X, start, n_jobs=1, seconds=4)
            peers = run_scikit_learn(X, start, repeats=1), run_onedal(X, start, seconds=4)
            for peer in (peer for _, peer in peers if peer is not None):
                tolerance = 1e-8 if dtype == "float64" else 1e-4
                np.testing.assert_allclose(
                    peer.score(X), model.score(X), tolerance, err_msg=str(shape)
                )
            lead = min(seconds for seconds, _ in peers if seconds) / ours
            leads += [lead] * (shape.family in ("full", "diag"))
            times = map(milliseconds, (*(seconds for seconds, _ in peers), ours))
            print_row(shape, *times, f"{lead:.1f}x", f"{serial / ours:.2f}")
        print_row("geometric mean, full and diag", "", "", "", f"{geometric_mean(leads):.1f}x", "")


TABLES = [iterations, sweeps, arithmetic, calls, fits, optima, large, footprint]
TABLES += [missing, groups, bayesian, files, command, streams, dask, spark, ablation]


def main():
    tables = {table.__name__: table for table in TABLES}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "tables", nargs="*", default=["iterations", "calls"], help=", ".join([*tables, "all"])
    )
    chosen = parser.parse_args().tables
    chosen = list(tables) if chosen == ["all"] else chosen
    if unknown := set(chosen) - set(tables):
        parser.error(f"no such table: {', '.join(unknown)}")
    packages = ["numba", "numpy", "scikit-learn"] + ["scikit-learn-intelex"] * HAS_ONEDAL
    print(platform.machine(), *(f"{name} {version(name)}" for name in packages), sep=", ")
    fastgmm.warmup(missing=True)
    for name in chosen:
        tables[name]()


if __name__ == "__main__":
    main()
