"""Time fastgmm beside its peers in one run, and print Markdown tables.

python -m benchmarks.compare [TABLE ...]
"""

import argparse
import platform
import subprocess
import sys
from functools import partial
from importlib.metadata import version
from statistics import geometric_mean

import numpy as np
from sklearn.mixture import GaussianMixture as ScikitLearnMixture

import fastgmm
from benchmarks.default_fits import fits, large, optima
from benchmarks.footprint import footprint
from benchmarks.measure import best_time, milliseconds, print_header, print_row
from benchmarks.peers import HAS_ONEDAL, time_fastgmm, time_onedal, time_scikit_learn
from benchmarks.real_tables import bayesian, groups, missing
from benchmarks.scaling import dask, files, spark, streams
from benchmarks.shapes import MEDIUM, SEPARATIONS, SHAPES, Shape, clusters, fixed_start
from benchmarks.sweeps import arithmetic, sweeps
from fastgmm import GaussianMixture, MultivariateNormal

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
            ours, model = time_fastgmm(X, start)
            serial, _ = time_fastgmm(X, start, n_jobs=1, seconds=4)
            peers = time_scikit_learn(X, start, repeats=1), time_onedal(X, start, seconds=4)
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


def calls():
    """Time the other public calls, large and small."""
    print_header("Other calls, milliseconds", "call", "peer", "fastgmm", "lead")

    def compare(name, peer, ours, repeats=5):
        theirs, mine = best_time(peer, repeats, 4)[0], best_time(ours, repeats, 4)[0]
        print_row(name, f"{theirs * 1e3:.4g}", f"{mine * 1e3:.4g}", f"{theirs / mine:.1f}x")

    X, means = clusters(MEDIUM)
    ours = GaussianMixture(MEDIUM.k, means_init=means).fit(X)
    peer = ours.to_sklearn()
    for name in "predict", "predict_proba", "score_samples":
        compare(
            f"`{name}`, {MEDIUM}", partial(getattr(peer, name), X), partial(getattr(ours, name), X)
        )
    compare("`sample`, as many rows", partial(peer.sample, len(X)), partial(ours.sample, len(X)))
    compare(
        "`predict`, one such row", partial(peer.predict, X[:1]), partial(ours.predict, X[:1]), 500
    )

    for dtype in "float64", "float32":
        X = clusters(Shape(5_000_000, 16, 1, "diag"), dtype=dtype)[0]
        name = f"`MultivariateNormal.fit` and `np.cov`, 5M x 16, {dtype}"
        compare(name, partial(np.cov, X, rowvar=False), partial(MultivariateNormal().fit, X))

    for separation in SEPARATIONS:
        X = clusters(Shape(200, 2, 3, "full"), separation)[0]
        peer = ScikitLearnMixture(3, random_state=0)
        for label, params in [
            ("its settings", peer.get_params() | {"solver": "em"}),
            ("our defaults", {"n_components": 3, "random_state": 0}),
        ]:
            name = f"`fit`, 200 x 2, K=3, {separation}, {label}"
            compare(name, partial(peer.fit, X), partial(GaussianMixture(**params).fit, X), 100)
    compare(
        "`predict`, one row of those",
        partial(peer.predict, X[:1]),
        partial(GaussianMixture.from_sklearn(peer).predict, X[:1]),
        500,
    )

    script = (
        "from {} import GaussianMixture as G; import numpy; G(3).fit(numpy.random.rand(200, 2))"
    )
    runs = [
        partial(
            subprocess.run,
            [sys.executable, "-W", "ignore", "-c", script.format(module)],
            check=True,
        )
        for module in ("sklearn.mixture", "fastgmm")
    ]
    compare("a new process: import and a small fit", *runs)


def main():
    in_memory = (
        iterations,
        sweeps,
        arithmetic,
        calls,
        fits,
        optima,
        large,
        footprint,
        missing,
        groups,
        bayesian,
    )
    tables = {table.__name__: table for table in (*in_memory, files, streams, dask, spark)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "tables", nargs="*", default=["iterations", "calls"], help=", ".join(tables)
    )
    chosen = parser.parse_args().tables
    if unknown := set(chosen) - set(tables):
        parser.error(f"no such table: {', '.join(unknown)}")
    packages = ["numba", "numpy", "scikit-learn"] + ["scikit-learn-intelex"] * HAS_ONEDAL
    print(platform.machine(), *(f"{name} {version(name)}" for name in packages), sep=", ")
    fastgmm.warmup()
    for name in chosen:
        tables[name]()


if __name__ == "__main__":
    main()
