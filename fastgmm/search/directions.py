"""Projection pursuit: finding where in a component's rows a normal is most wrong.

Each function takes C components, as (C, M, D) centred rows with (C, M) weights that sum to 1.
"""

import math

import numpy as np

from fastgmm.data.groups import Groups
from fastgmm.data.readers import FLOAT32
from fastgmm.engine.engine import Engine
from fastgmm.models.densities import Densities
from fastgmm.models.forms import DENSE, DIAGONAL, diagonals
from fastgmm.search import constants as c


def _mean(weights: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the weighted mean of (C, M, D) values, (C, D)."""
    return (weights[:, None].astype(values.dtype) @ values)[:, 0]


def _unit(vectors: np.ndarray) -> np.ndarray:
    """Normalise the columns of (C, D, R) matrices."""
    return vectors / np.sqrt(np.square(vectors).sum(axis=1, keepdims=True) + 1e-30)


def whitening(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return (C, D, D) matrices by which standardised rows become uncorrelated."""
    covariances = (rows * weights[..., None]).swapaxes(1, 2) @ rows
    diagonals(covariances)[...] += 1e-12 * rows.shape[2]
    return np.nan_to_num(DENSE.factorise(covariances[None])[0][0]).swapaxes(1, 2)


def unimodality(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return kurtosis less squared skewness less 1, for each column of centred values.

    It is 2 for a normal, and 0 for two points of any weights (Pearson, 1916).
    """
    squares = np.square(values)
    second = _mean(weights, squares).astype(float)
    third, fourth = _mean(weights, squares * values), _mean(weights, np.square(squares))
    variances = np.maximum(second, 1e-30)
    return np.where(second > 1e-6, (fourth - third**2 / variances) / variances**2 - 1, np.inf)


def independent_directions(
    white: np.ndarray, weights: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return (C, D, R) directions in which white rows are far from normal.

    Each is a fixed point of FastICA (Hyvärinen, 1999), from a start of its own.
    """
    n_cells, _, d = white.shape
    directions = rng.standard_normal((n_cells, d, min(c.ICA_DIRECTIONS, d + 1)), white.dtype)
    weighted = (white * weights[..., None].astype(white.dtype)).swapaxes(1, 2)
    for _ in range(c.ICA_ITERATIONS):
        directions = _unit(directions)
        bent = np.tanh(white @ directions)
        directions = weighted @ bent - directions * (1 - _mean(weights, bent * bent))[:, None]
    return _unit(directions)


def principal_direction(
    rows: np.ndarray, weights: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return a (C, D) direction of large variance, by a few steps of the power method."""
    direction = rng.standard_normal((len(rows), rows.shape[2], 1), rows.dtype)
    for _ in range(4):
        direction = _unit(_mean(weights * (rows @ direction)[..., 0], rows)[..., None])
    return direction[..., 0]


def best_cuts(values: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return which column of centred values one cut divides best, (C,), and where it does."""
    columns, cells = np.ascontiguousarray(values.swapaxes(1, 2)), np.arange(len(values))
    if (weights == weights[:, :1]).all():
        ordered, shares = np.sort(columns), weights[:, None]
    else:
        order = columns.argsort()
        ordered, shares = (
            np.take_along_axis(columns, order, 2),
            weights[cells[:, None, None], order],
        )
    left, sums = shares.cumsum(axis=2)[..., :-1], (shares * ordered).cumsum(axis=2)[..., :-1]
    explained = np.square(sums) / np.maximum(left * (1 - left), 1e-9)
    best = (explained.max(axis=2) / (_mean(weights, np.square(values)) + 1e-6)).argmax(axis=1)
    at = explained[cells, best].argmax(axis=1)
    return best, (ordered[cells, best, at] + ordered[cells, best, at + 1]) / 2


def densest_spots(
    white: np.ndarray, weights: np.ndarray, like: Engine, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the row of each component around which rows crowd most, and the crowd's spread.

    Under a standard normal, the number of S random seeds that are expected within a row's distance
    r of its nearest one, ``S phi(z) V_D r^D``, is exponential. A far smaller one is evidence.
    """
    n_cells, m, d = white.shape
    sizes, cells = np.count_nonzero(weights, axis=1), np.arange(n_cells)[:, None]
    n_seeds = min(c.SPOT_SEEDS, m // 8 + 1)
    seeds = ((np.arange(n_seeds) + rng.random()) * (sizes[:, None] / n_seeds)).astype(np.intp)
    rows = Groups(
        white.reshape(-1, d).astype(like.dtype, copy=False),
        {},
        np.full(n_cells, m),
        like.source.threads,
    )
    nearest = Densities.nearest_mean(DIAGONAL, white[cells, seeds].astype(float), np.ones(d))
    labels = Engine(rows).per_row("labels", nearest).reshape(n_cells, m)
    partners = seeds[cells, labels]
    gaps = white - white.reshape(-1, d).take(cells * m + partners, axis=0)
    squares = np.einsum("cmd,cmd->cm", gaps, gaps) + np.finfo(FLOAT32).eps ** 2
    log_expected = (
        d / 2 * np.log(squares / 2) - np.einsum("cmd,cmd->cm", white, white).clip(0, 4 * d) / 2
    )
    log_expected += math.log(n_seeds) - math.lgamma(d / 2 + 1)
    evidence = np.maximum(-3 - log_expected, 0) * weights * (partners != np.arange(m)) + 1e-30
    totals = np.bincount((cells * n_seeds + labels).ravel(), evidence.ravel(), n_cells * n_seeds)
    best = totals.reshape(n_cells, n_seeds).argmax(axis=1)[:, None]
    evidence *= labels == best
    spreads = np.sqrt((evidence * squares).sum(axis=1) / evidence.sum(axis=1) / d)
    return seeds[cells, best][:, 0], spreads
