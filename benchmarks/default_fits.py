"""Tables for `compare`: whole fits on default settings, beside scikit-learn's."""

from functools import partial
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from sklearn.mixture import GaussianMixture as ScikitLearnMixture

from benchmarks.dashboard.measure import best_time, print_header, print_row, timed
from benchmarks.dashboard.shapes import (
    SCALE,
    SEPARATIONS,
    SHAPES,
    Shape,
    clusters,
    patches,
    photograph,
)
from fastgmm import GaussianMixture, GaussianMixtureIC

SEEDS = range(10 if SCALE >= 1 else 1)
HELD_OUT = max(int(30_000 * SCALE), 100)
PUBLIC_DATA = Path(__file__).parents[2] / "shared" / "data"  # not in the repository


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
    leads += default_fit("100k of its 8 x 8 patches, K=10, full", patches(130_000), 10, "full")
    if (path := PUBLIC_DATA / "anuran_mfcc.csv").exists():
        X = np.loadtxt(path, delimiter=",", skiprows=1, usecols=range(22))
        X = np.random.default_rng(0).permutation(X)
        default_fit("7k x 22 frog-call MFCCs, K=10, full", X, 10, "full", reg_covar=1e-6)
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
    """Time a speech-sized model, for which scikit-learn needs over 10 GB and several minutes."""
    print_header("A large default fit, seconds", *FIT_COLUMNS)
    shape = Shape(500_000, 39, max(int(1024 * SCALE), 2), "diag")
    for separation in SEPARATIONS:
        X = clusters(shape, separation, "float32", extra_rows=HELD_OUT)[0]
        default_fit(f"{shape}, {separation}, float32", X, shape.k, shape.family)


def labelled_sets():
    """Yield rows and labels: public sets if they are at hand, and grids of 50 and 100 clusters."""
    for path in sorted(PUBLIC_DATA.glob("sipu_*.csv")):
        table = np.loadtxt(path, delimiter=",", skiprows=1)
        yield path.stem, table[:, :2], table[:, 2]
    for k in 50, 100:
        rng = np.random.default_rng(k)
        cells = rng.choice(144, k, replace=False)
        labels = rng.choice(k, 150 * k, p=rng.dirichlet(np.full(k, 8.0)))
        noise = rng.normal(size=(len(labels), 2)) * rng.uniform(0.7, 1.3, (k, 2))[labels]
        yield "grid", 5.5 * np.c_[cells // 12, cells % 12][labels] + noise, labels


def optima():
    """Count the seeds that come within 0.002 a row of EM from the true labels."""
    columns = "scikit-learn hits", "fastgmm hits", "scikit-learn, `n_init=10`", "fastgmm"
    print_header("Hard optima: hits on ten seeds, and seconds", "data", *columns)
    for name, X, labels in labelled_sets():
        means = np.array([X[labels == label].mean(axis=0) for label in np.unique(labels)])
        k, reference = len(means), GaussianMixture(len(means), means_init=means).fit(X).score(X)
        hits = [
            sum(kind(k, random_state=seed).fit(X).score(X) > reference - 0.002 for seed in SEEDS)
            for kind in (ScikitLearnMixture, GaussianMixture)
        ]
        models = (
            ScikitLearnMixture(k, n_init=len(SEEDS), random_state=0),
            GaussianMixture(k, random_state=0),
        )
        times = [f"{best_time(partial(model.fit, X), 2)[0]:.3f}" for model in models]
        print_row(f"{name}, K={k}", *hits, *times)
