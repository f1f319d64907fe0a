"""Turn off each mechanism of the solver in turn, and show which cases then fail.

A mechanism that no case needs should be deleted, or given its case here.
"""

import warnings
from functools import cache
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd

from benchmarks import hard_cases as hard
from benchmarks.dashboard.measure import print_header, print_row
from benchmarks.dashboard.shapes import SCALE
from fastgmm import GaussianMixture
from fastgmm.models import update
from fastgmm.models.floor import Floor
from fastgmm.search import constants, search, solver, splits

PUBLIC_DATA = Path(__file__).parents[2] / "shared" / "data"
SHORTFALL = 0.01  # nats a row by which a fit may trail the one from the true labels


def mechanisms():
    """Return, by name, the patches that turn each mechanism off."""
    floor_of, scan = Floor.of, solver.scan_for_outliers

    def without_spacing(profile, *arguments):
        return floor_of(profile._replace(widest=np.zeros_like(profile.widest)), *arguments)

    ways = {
        f"split: {way.__name__}": (splits, "WAYS", [w for w in splits.WAYS if w is not way])
        for way in splits.WAYS
    }
    return ways | {
        "whitened start": (search.Search, "_start_whitened", lambda *_: None),
        "moves": (search.Search, "improve", lambda *_, **__: False),
        "multi-start": (constants, "MOST_STARTS", 1),
        "test sample": (constants, "TESTED_ROWS", 0),
        "surrogate family": (search, "surrogate", lambda family: family),
        "growing samples": (search.Search, "grow", lambda *_: None),
        "outlier scan": (solver, "scan_for_outliers", lambda *a: (*scan(*a)[:2], None)),
        "floor: spacing": (Floor, "of", without_spacing),
        "shrinkage": (update, "shrink", lambda statistics, _: (statistics, None)),
    }


def fit(X, k, family, seed):
    return GaussianMixture(k, covariance_type=family, random_state=seed).fit(X)


def fit_from_labels(X, labels, family):
    """Run EM from the moments of the true clusters."""
    parts = [X[labels == label].astype(float) for label in np.unique(labels)]
    weights = np.array([len(part) for part in parts]) / len(X)
    full = np.array([np.atleast_2d(np.cov(part.T, bias=True)) for part in parts])
    full += np.eye(X.shape[1]) * (1e-12 + 1e-12 * full)
    covariances = {
        "full": full,
        "tied": np.average(full, 0, weights),
        "diag": full.diagonal(0, 1, 2),
    }
    means = np.array([part.mean(axis=0) for part in parts])
    model = GaussianMixture.from_parameters(weights, means, covariances[family], family)
    return model.set_params(warm_start=True).fit(X)


# Each kind of case takes a seed, sets its bar with nothing turned off, and returns the trial.


def finds(family, generate, *arguments):
    """The fit must be about as likely as the one that starts from the true labels."""

    def prepare(seed):
        X, labels = generate(np.random.default_rng(seed), *arguments)
        truth = fit_from_labels(X, labels, family)
        bar = truth.score(X) - SHORTFALL
        return lambda: fit(X, len(truth.weights_), family, seed).score(X) > bar

    return prepare


def counts_clusters(sizes, generate, *arguments):
    """The true K must have a lower BIC than other sizes."""

    def prepare(seed):
        X, labels = generate(np.random.default_rng(seed), *arguments)
        k = len(set(labels))
        return lambda: min([k, *sizes], key=lambda size: fit(X, size, "full", seed).bic(X)) == k

    return prepare


def generalises(n, k, d):
    """New rows must be more likely than under one normal."""

    def prepare(seed):
        seen, new = np.split(hard.blobs(np.random.default_rng(seed), 3 * n, k, d, 3)[0], [n])
        bar = fit(seen, 1, "full", seed).score(new)
        return lambda: fit(seen, k, "full", seed).score(new) > bar

    return prepare


def reaches_best(name, k, family):
    """The fit must come within a nat of the best that ten other seeds find."""

    @cache
    def table():
        frame = pd.read_csv(PUBLIC_DATA / f"{name}.csv").select_dtypes("number")
        X = frame.drop(columns="label", errors="ignore").dropna().to_numpy(float)
        return X, max(fit(X, k, family, seed).score(X) for seed in range(100, 110)) - 1 / len(X)

    def prepare(seed):
        X, bar = table()
        return lambda: fit(X, k, family, seed).score(X) > bar

    return prepare if (PUBLIC_DATA / f"{name}.csv").exists() else None


CASES = {  # name: seeds, and the case. A smoke test runs the first ones.
    "telling column, 300 rows": (10, finds("full", hard.telling_column, 300, 3, 10, 10)),
    "few rows, 12 columns": (4, generalises(100, 10, 12)),
    "few rows, 60 columns": (2, generalises(400, 8, 60)),
    "telling column of 50": (3, finds("full", hard.telling_column, 3000, 2, 50, 100)),
    "telling column of 80, diag": (4, finds("diag", hard.telling_column, 1000, 3, 80, 10)),
    "telling column, tied": (4, finds("tied", hard.telling_column, 1000, 4, 20, 10)),
    "6 flats": (4, finds("full", hard.parallel_flats, 18_000, 6, 2, 200)),
    "10 flats": (4, finds("full", hard.parallel_flats, 5000, 10, 3, 200)),
    "flats in 10 columns": (6, finds("full", hard.parallel_flats, 1200, 4, 10, 30)),
    "flats in 30 columns": (3, finds("full", hard.parallel_flats, 6000, 2, 30, 30)),
    "factors, 16 columns": (6, finds("full", hard.common_factors, 2000, 3, 16)),
    "factors, 64 columns": (2, finds("full", hard.common_factors, 30_000, 4, 64)),
    "factors, tied": (2, finds("tied", hard.common_factors, 30_000, 4, 64)),
    "uneven grid": (4, finds("full", hard.uneven_grid, 4000, 5)),
    "overlapping, full": (1, finds("full", hard.blobs, 40_000, 16, 48, 0.45)),
    "overlapping, diag": (1, finds("diag", hard.blobs, 100_000, 16, 100, 0.15)),
    "tight inside broad": (4, finds("full", hard.tight_inside_broad, 100_000, 5, 0.005)),
    "halo": (4, finds("full", hard.heavy_tails, 3000, 8)),
    "point mass": (4, finds("full", hard.zeros_in_the_middle, 5000, 8, 0.02)),
    "rare and far": (2, finds("full", hard.rare_and_far, 300_000, 3, 12)),
    "sentinels, 2,000 rows": (4, finds("full", hard.sentinels, 2000, 6, 1e6)),
    "sentinels, 200,000 rows": (2, finds("diag", hard.sentinels, 200_000, 3, -9999)),
    "growing widths": (4, finds("full", hard.growing_widths, 4000, 4, 30)),
    "sources in turn": (3, finds("full", hard.sources_in_turn, 10_000, 2)),
    "K of thin clusters": (1, counts_clusters([7, 15, 30], hard.thin_and_few, 25, 6, 10)),
    "K beside a flag": (2, counts_clusters([4, 6], hard.idle_flag, 2000, 0.3)),
    "K beside logged counts": (3, counts_clusters([3, 4, 6], hard.logged_counts, 600)),
    "crabs": (16, reaches_best("tables/crabs", 4, "full")),
    "olive": (16, reaches_best("tables/olive", 3, "full")),
    "stamps": (16, reaches_best("stamps", 6, "full")),
    "diabetes": (16, reaches_best("diabetes_rrcov", 4, "full")),
    "penguins": (16, reaches_best("tables/penguins", 7, "diag")),
    "Dow Jones returns": (6, reaches_best("tables/djia_returns", 5, "diag")),
}


def count_passes(prepare, n_seeds, patches):
    """Return on how many seeds a case passes: as it is, under None, and under each named patch."""
    passes = dict.fromkeys([None, *patches], 0)
    for trial in map(prepare, range(n_seeds)):
        passes[None] += trial()
        for name, change in patches.items():
            with patch.object(*change):
                passes[name] += trial()
    return passes


def ablation():
    """Print the seeds on which each case passes, and then the cases that need each mechanism."""
    patches = mechanisms()
    needed_by = {name: [] for name in patches}
    print_header(
        "Seeds on which a case passes", "case", "all on", "with one turned off, if not as many"
    )
    for case, (n_seeds, prepare) in list(CASES.items())[: None if SCALE >= 1 else 2]:
        if prepare is None:
            print_row(case, "no data", "")
            continue
        n_seeds = max(round(n_seeds * SCALE), 1)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            passes = count_passes(prepare, n_seeds, patches)
        all_on = passes.pop(None)
        changes = (f"{name} {count}" for name, count in passes.items() if count != all_on)
        print_row(case, f"{all_on}/{n_seeds}", "; ".join(changes))
        for name, count in passes.items():
            if all_on - count > n_seeds / 5:  # a patch also changes the random draws
                needed_by[name].append(case)
    print_header("Cases that fail on over a fifth more seeds", "turned off", "cases")
    for name, cases in needed_by.items():
        print_row(name, "; ".join(cases) or "none")
