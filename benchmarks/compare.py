"""Time fastgmm beside its peers in one run, and print Markdown tables.

python -m benchmarks.compare [TABLE ...]
"""

import argparse
import platform
import subprocess
import sys
from functools import partial
from importlib.metadata import version
from importlib.util import find_spec
from statistics import geometric_mean

import numpy as np
from sklearn.mixture import GaussianMixture as ScikitLearnMixture

import fastgmm
from benchmarks.default_fits import fits, large, optima
from benchmarks.footprint import footprint
from benchmarks.measure import best_time, milliseconds, print_header, print_row
from benchmarks.real_tables import bayesian, groups, missing
from benchmarks.scaling import dask, files, spark, streams
from benchmarks.shapes import MEDIUM, SEPARATIONS, SHAPES, Shape, clusters, fixed_start
from fastgmm import GaussianMixture, MultivariateNormal

HAS_ONEDAL = find_spec("daal4py") is not None  # it exists for x86 only
ITERATIONS = 10


def fit_onedal(X, shape, start):
    """Run oneDAL's EM from the start that `fixed_start` describes."""
    import daal4py  # late, or Numba would adopt its TBB, which a plain install does not have

    _, d, k, family = shape
    identity = np.eye(d, dtype=X.dtype) if family == "full" else np.ones((1, d), X.dtype)
    return daal4py.em_gmm(
        k,
        fptype="double" if X.dtype == np.float64 else "float",
        maxIterations=ITERATIONS,
        accuracyThreshold=0.0,
        covarianceStorage="full" if family == "full" else "diagonal",
    ).compute(
        X, start["weights_init"][None], start["means_init"], [identity.copy() for _ in range(k)]
    )


def onedal_model(result, family):
    weights, covariances = result.weights[0].astype(float), np.array(result.covariances)
    covariances = covariances if family == "full" else covariances[:, 0]
    return GaussianMixture.from_parameters(
        weights / weights.sum(), result.means, covariances, family
    )


def iterations():
    """Time whole fits of a fixed length from one start, and check that all reach one likelihood."""
    columns = "scikit-learn", "oneDAL", "fastgmm", "lead", "1 thread / all"
    for dtype in "float64", "float32":
        print_header(f"Milliseconds per EM iteration, {dtype}", "shape", *columns)
        leads = []
        for shape in SHAPES:
            X, means = clusters(shape, dtype=dtype)
            start = fixed_start(shape, means, ITERATIONS)
            ours, model = best_time(partial(GaussianMixture(solver="em", **start).fit, X))
            serial, _ = best_time(
                partial(GaussianMixture(solver="em", n_jobs=1, **start).fit, X), seconds=4
            )
            # Its fit ends with one more E-step, which is counted as a whole iteration.
            theirs, peer = best_time(partial(ScikitLearnMixture(**start).fit, X))
            theirs, peers, onedal = (
                theirs / (ITERATIONS + 1),
                [GaussianMixture.from_sklearn(peer)],
                None,
            )
            if HAS_ONEDAL and shape.family in ("full", "diag"):
                elapsed, result = best_time(partial(fit_onedal, X, shape, start), seconds=4)
                onedal = elapsed / result.nIterations[0, 0]
                peers.append(onedal_model(result, shape.family))
            for peer in peers:
                tolerance = 1e-8 if dtype == "float64" else 1e-4
                np.testing.assert_allclose(
                    peer.score(X), model.score(X), tolerance, err_msg=str(shape)
                )
            lead = min(theirs, onedal or theirs) / (ours / ITERATIONS)
            leads += [lead] * (shape.family in ("full", "diag"))
            times = map(milliseconds, (theirs, onedal, ours / ITERATIONS))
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
    in_memory = iterations, calls, fits, optima, large, footprint, missing, groups, bayesian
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
