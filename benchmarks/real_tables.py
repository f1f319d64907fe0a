"""Tables for `compare`: missing values, per-group fits and the Bayesian mixture."""

import copy
from functools import partial

import numpy as np
import sklearn.mixture
from threadpoolctl import threadpool_limits

from benchmarks.dashboard.measure import (
    allocated,
    best_time,
    milliseconds,
    print_header,
    print_row,
    timed,
)
from benchmarks.dashboard.shapes import (
    MEDIUM,
    SCALE,
    SEPARATIONS,
    SHAPES,
    Shape,
    clusters,
    fixed_start,
)
from fastgmm import BayesianGaussianMixture, GaussianMixture, fit_groups, warmup

ITERATIONS = 10


def punctured(X, share):
    return np.where(np.random.default_rng(0).random(X.shape) < share, np.nan, X)


def missing():
    """Time an iteration with cells missing at random, beside one on the complete rows."""
    warmup(missing=True)
    columns = "missing", "complete, ms", "with gaps, ms", "ratio", "extra memory, MB"
    print_header("An iteration with missing values", "data", *columns)
    cases = [(Shape(1_000_000, 16, 16, family), 0.05) for family in ("full", "diag")]
    cases = [(*case, s, t) for case in cases for s in SEPARATIONS for t in ("float64", "float32")]
    cases += [(Shape(n, 64, 16, "full"), 0.2, "overlapping", "float64") for n in (20_000, 100_000)]
    for shape, share, separation, dtype in cases:
        X, means = clusters(shape, separation, dtype)
        start, holed = fixed_start(shape, means, ITERATIONS), punctured(X, share)
        model = GaussianMixture(solver="em", missing="marginalize", **start)
        complete, gaps = (
            best_time(partial(model.fit, rows))[0] / ITERATIONS for rows in (X, holed)
        )
        memory = allocated(partial(model.fit, holed)) / 1e6
        times = milliseconds(complete), milliseconds(gaps), f"{gaps / complete:.1f}"
        print_row(f"{shape}, {separation}, {dtype}", f"{share:.0%}", *times, f"{memory:.0f}")


def groups():
    """Time `fit_groups` beside a loop over scikit-learn, which runs on 500 groups and is scaled."""
    columns = (
        "scikit-learn, s",
        "fastgmm, s",
        "lead",
        "if it has one thread",
        "gain per row",
        "extra memory, MB",
    )
    print_header("One model per group, default settings", "groups", *columns)
    small = Shape(200, 2, 3, "full")
    for count, shape in (10_000, small), (40_000, small), (2000, Shape(1000, 5, 6, "diag")):
        count, params = (
            max(int(count * SCALE), 10),
            {"covariance_type": shape.family, "random_state": 0},
        )
        for separation in list(SEPARATIONS)[: 1 if count > 10_000 else 2]:
            parts = [clusters(shape, separation, seed=seed)[0] for seed in range(count)]
            X, keys = np.concatenate(parts), np.arange(count).repeat(len(parts[0]))
            fit = partial(fit_groups, GaussianMixture(shape.k, **params), X, keys)
            ours, fits = best_time(fit, 3, 10)
            memory, some = allocated(fit) / 1e6, parts[:500]
            peers = [sklearn.mixture.GaussianMixture(shape.k, **params) for _ in some]
            loops = []
            for threads in None, 1:  # small fits can be quicker on one
                with threadpool_limits(threads):
                    runs = [
                        timed(partial(p.fit, rows))[0] for p, rows in zip(peers, some, strict=True)
                    ]
                loops.append(sum(runs) * count / len(some))
            gain = np.mean(
                [fits[g].score(rows) - peers[g].score(rows) for g, rows in enumerate(some)]
            )
            name = f"{count:,} of {shape.n} x {shape.d}, K={shape.k}, {shape.family}, {separation}"
            leads = (f"{loop / ours:.0f}x" for loop in loops)
            figures = f"{loops[0]:.1f}", f"{ours:.2f}", *leads, f"{gain:+.4f}"
            print_row(name, *figures, f"{memory:.0f}")


def _per_iteration(model, X):
    """Return the time of one more iteration, without what a fit spends once."""
    fits = [copy.copy(model).set_params(max_iter=n, warm_start=True, tol=0) for n in (2, 22)]
    short, long = (best_time(lambda fit=fit: copy.copy(fit).fit(X), 7, 6)[0] for fit in fits)
    return (long - short) / 20


def bayesian():
    """Time an iteration beside `GaussianMixture`'s, and a default fit beside scikit-learn's."""
    print_header("A Bayesian iteration, ms", "shape", "`GaussianMixture`", "Bayesian", "ratio")
    for shape in SHAPES:
        X, _ = clusters(shape)
        params = {"covariance_type": shape.family, "solver": "em", "max_iter": 2, "random_state": 0}
        models = [kind(shape.k, **params) for kind in (GaussianMixture, BayesianGaussianMixture)]
        plain, own = (_per_iteration(timed(partial(model.fit, X))[1], X) for model in models)
        print_row(shape, milliseconds(plain), milliseconds(own), f"{own / plain:.2f}")

    columns = "scikit-learn, s", "fastgmm, s", "lead", "components used", "gain in the bound"
    print_header("A default Bayesian fit with K=20, of 6 clusters", "data", *columns)
    for shape in Shape(1000, 2, 6, "full"), MEDIUM._replace(n=50_000, d=8, k=6):
        for separation in SEPARATIONS:
            X, _ = clusters(shape, separation)
            kinds = sklearn.mixture.BayesianGaussianMixture, BayesianGaussianMixture
            fits = [
                best_time(partial(kind(n_components=20, random_state=0).fit, X)) for kind in kinds
            ]
            (theirs, peer), (ours, model) = fits
            used = " and ".join(str(np.count_nonzero(m.weights_ > 0.01)) for m in (peer, model))
            figures = f"{theirs:.2f}", f"{ours:.2f}", f"{theirs / ours:.0f}x", used
            print_row(
                f"{shape}, {separation}", *figures, f"{model.lower_bound_ - peer.lower_bound_:+.0f}"
            )
