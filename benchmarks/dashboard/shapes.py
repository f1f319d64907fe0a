"""The problems that all benchmarks share."""

import os
from typing import NamedTuple

import numpy as np

# FASTGMM_BENCH_SCALE=0.01 runs everything on a hundredth of the rows, as a smoke test.
SCALE = float(os.environ.get("FASTGMM_BENCH_SCALE", "1"))
# The typical distance between two clusters' means, in standard deviations.
SEPARATIONS = {"overlapping": 4.0, "separated": 20.0}


class Shape(NamedTuple):
    n: int
    d: int
    k: int
    family: str

    def __repr__(self):
        size, unit = (1e6, "M") if self.n >= 1e6 else (1e3, "k") if self.n >= 1e3 else (1, "")
        rows = f"{self.n / size:.3g}{unit}"
        return f"{rows} x {self.d}, K={self.k}, {self.family}"


SHAPES = [
    Shape(2_000_000, 2, 8, "full"),
    Shape(1_000_000, 8, 16, "full"),
    Shape(500_000, 16, 16, "full"),
    Shape(100_000, 64, 16, "full"),
    Shape(30_000, 256, 8, "full"),
    Shape(1_000_000, 8, 16, "diag"),
    Shape(200_000, 39, 128, "diag"),
    Shape(500_000, 16, 16, "tied"),
    Shape(500_000, 16, 16, "spherical"),
]
MEDIUM = SHAPES[2]


def clusters(shape, separation="overlapping", dtype="float64", *, seed=0, extra_rows=0):
    """Return shuffled rows from clusters of unequal weight and shape, and the clusters' means."""
    n, d, k, family = shape
    n = max(int(n * SCALE), min(n, max(4 * k * d, 2000))) + extra_rows
    rng = np.random.default_rng(seed)
    means = rng.normal(size=(k, d)) * SEPARATIONS[separation] / np.sqrt(2 * d)
    labels = rng.choice(k, n, p=rng.dirichlet(np.full(k, 10.0)))
    X = rng.standard_normal((n, d))
    members = np.split(labels.argsort(kind="stable"), np.bincount(labels, minlength=k).cumsum())
    for component in range(k):
        if component == 0 or family != "tied":
            spreads = rng.uniform(0.7, 1.3, 1 if family == "spherical" else d)
            rotation = rng.normal(size=(d, d))
            rotation = np.linalg.qr(rotation)[0] if family in ("full", "tied") else None
        rows = X[members[component]] * spreads
        X[members[component]] = means[component] + (rows if rotation is None else rows @ rotation)
    return X.astype(dtype), means.astype(dtype)


def fixed_start(shape, means, max_iter):
    """Return parameters with which we and scikit-learn run the same ``max_iter`` iterations."""
    _, d, k, family = shape
    precisions = {
        "full": np.tile(np.eye(d), (k, 1, 1)),
        "tied": np.eye(d),
        "diag": np.ones((k, d)),
        "spherical": np.ones(k),
    }
    return {
        "n_components": k,
        "covariance_type": family,
        "weights_init": np.full(k, 1 / k, means.dtype),
        "means_init": means,
        "precisions_init": precisions[family].astype(means.dtype),
        "max_iter": max_iter,
        "tol": 0,
        "reg_covar": 0,
    }


def photograph(seed=0):
    """Return the pixels of scikit-learn's sample photograph, shuffled and jittered by one level."""
    from sklearn.datasets import load_sample_image

    rng = np.random.default_rng(seed)
    pixels = rng.permutation(load_sample_image("china.jpg").reshape(-1, 3))
    pixels = pixels[: max(int(len(pixels) * SCALE), 5000)]
    return pixels + rng.uniform(-0.5, 0.5, pixels.shape)


def patches(n, side=8):
    """Return squares of the photograph's grey levels, whose columns are strongly correlated."""
    from sklearn.datasets import load_sample_image
    from sklearn.feature_extraction.image import extract_patches_2d

    grey = load_sample_image("china.jpg").mean(axis=2)
    grey += np.random.default_rng(0).uniform(-0.5, 0.5, grey.shape)
    n = max(int(n * SCALE), 2000)
    return extract_patches_2d(grey, (side, side), max_patches=n, random_state=0).reshape(n, -1)
