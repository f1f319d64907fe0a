"""Time fastgmm beside its peers in one run, and print Markdown tables.

python -m benchmarks.compare [iterations] [calls] [fits] [large]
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
from benchmarks.measure import best_time, milliseconds, print_header, print_row, timed
from benchmarks.shapes import MEDIUM, SEPARATIONS, SHAPES, Shape, clusters, fixed_start, photograph
from fastgmm import GaussianMixture, GaussianMixtureIC, MultivariateNormal

HAS_ONEDAL = find_spec("daal4py") is not None  # it exists for x86 only
ITERATIONS = 10
HELD_OUT = 30_000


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
        "`predict`, one such row",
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


def default_fit(name, X, k, family, **params):
    """Print one row: both libraries' default fits, and our gain on rows that neither saw."""
    held_out = min(HELD_OUT, len(X) // 4)
    X, unseen = X[held_out:], X[:held_out]
    params |= {"covariance_type": family, "random_state": 0}
    theirs, peer = timed(partial(ScikitLearnMixture(k, **params).fit, X))
    ours, model = best_time(partial(GaussianMixture(k, **params).fit, X), 2)
    gains = model.score_samples(unseen) - peer.score_samples(unseen)
    gain = f"{gains.mean():+.4f} ± {gains.std() / np.sqrt(held_out):.4f}"
    print_row(name, f"{theirs:.2f}", f"{ours:.2f}", f"{theirs / ours:.1f}x", gain)
    return [theirs / ours] * (len(X) >= 100_000)


FIT_COLUMNS = "data", "scikit-learn", "fastgmm", "lead", "held-out gain per row"


def fits():
    """Time whole default fits, and the choice of K."""
    print_header("Default fits, seconds", *FIT_COLUMNS)
    leads = []
    for shape in SHAPES:
        for separation in SEPARATIONS:
            X = clusters(shape, separation, extra_rows=HELD_OUT)[0]
            leads += default_fit(f"{shape}, {separation}", X, shape.k, shape.family)
    leads += default_fit("a photograph's pixels, K=16, full", photograph(), 16, "full")
    if leads:
        print_row("geometric mean, 100k rows or more", "", "", f"{geometric_mean(leads):.1f}x", "")

    shape = Shape(1_000_000, 8, 8, "full")
    print_header(
        f"K=1..12 and four families on {shape}, seconds",
        "clusters",
        "one fit",
        "choosing",
        "ratio",
        "choice",
    )
    for separation in SEPARATIONS:
        X = clusters(shape, separation)[0]
        single, _ = best_time(partial(GaussianMixture(8, random_state=0).fit, X))
        choosing, model = best_time(partial(GaussianMixtureIC(range(1, 13), random_state=0).fit, X))
        choice = "{covariance_type}, K={n_components}".format(**model.best_params_)
        print_row(
            separation, f"{single:.2f}", f"{choosing:.2f}", f"{choosing / single:.1f}", choice
        )


def large():
    """Time a speech-sized model, for which scikit-learn needs about 20 GB and many minutes."""
    print_header("A large default fit, seconds", *FIT_COLUMNS)
    shape = Shape(500_000, 39, 1024, "diag")
    X = clusters(shape, "separated", "float32", extra_rows=HELD_OUT)[0]
    default_fit(f"{shape}, separated, float32", X, shape.k, shape.family)


def main():
    tables = {table.__name__: table for table in (iterations, calls, fits, large)}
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
