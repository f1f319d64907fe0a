"""Starting points for EM. Each method gives statistics, from which a start is estimated."""

import math

import numpy as np

from fastgmm.data.batch import WEIGHTS
from fastgmm.data.coverage import Coverage
from fastgmm.data.source import Random
from fastgmm.data.table import Table
from fastgmm.engine.engine import Engine
from fastgmm.kernels.cpu.seeding import kmeans_plus_plus
from fastgmm.models.densities import Densities
from fastgmm.models.forms import DIAGONAL, POOLED, Form, diagonals
from fastgmm.models.statistics import Statistics
from fastgmm.search import constants as c

METHODS = ("kmeans", "k-means++", "random", "random_from_data")
_SPREAD_ROWS = 2**10
_RARE_VALUES = 10  # per component
_MISSING_ODDS = 1e-4  # of a seed with no values at all, against a complete one


def quantiles(rows: np.ndarray, coverage: Coverage | None = None) -> np.ndarray:
    """Return evenly spaced quantiles of the observed values in each column, in float64.

    A column that the rows lack is given its mean and variance in all rows, if they are known.
    """
    if coverage is None and not np.isnan(rows.min()):
        return np.sort(rows[:: -(-len(rows) // _SPREAD_ROWS)], axis=0).astype(float, copy=False)
    # Each column is thinned on its own, or a rare one could lose all its values.
    ordered, counts = np.sort(rows, axis=0), np.count_nonzero(rows == rows, axis=0)
    size, steps = min(len(rows), _SPREAD_ROWS), np.maximum(-(-counts // _SPREAD_ROWS), 1)
    ranks = np.arange(size)[:, None] * -(-counts // steps) // size * steps
    ranks = np.where(ranks + steps >= counts, np.maximum(counts - 1, 0), ranks)  # both ends
    found = np.take_along_axis(ordered, ranks, axis=0).astype(float)
    if coverage is None:
        return np.nan_to_num(found)
    even = coverage.means + np.sqrt(3 * coverage.variances) * np.linspace(-1, 1, size)[:, None]
    return np.where(found == found, found, even)


def robust_variances(ordered: np.ndarray) -> np.ndarray:
    """Return each column's variance with outliers drawn in, from its quantiles."""
    tail = (len(ordered) + 7) // 10
    low, reach = ordered[tail], ordered[-1 - tail] - ordered[tail]
    reach[reach <= 0] = np.inf
    values = np.minimum(np.maximum(ordered - low, -3 * reach), 4 * reach)
    values -= values.sum(axis=0) / len(values)
    with np.errstate(over="ignore"):
        return np.einsum("ij,ij->j", values, values) / len(values)


def as_scale(variances: np.ndarray) -> np.ndarray:
    """Return the units in which to measure distances. A constant column has the unit 1."""
    return np.where((variances > 1e-300) & (variances < np.inf), np.sqrt(variances), 1.0)


def candidates(sample: Table, coverage: Coverage | None) -> tuple[np.ndarray, np.ndarray | None]:
    """Return (1, N, D) rows to choose seeds among, and their (1, N) odds.

    Missing values are set to the median, and make a row less likely.
    """
    rows, weights = sample.read(0, sample.n_rows, sample.dtype), None
    if sample.weights is not None:
        weights = sample.weights.read(0, sample.n_rows, sample.dtype)[None]
    if not sample.has_missing:
        return rows[None], weights
    missing, ordered = np.isnan(rows), quantiles(rows, coverage)
    shares = missing.mean(axis=1)[None]
    odds = np.maximum(_MISSING_ODDS ** (shares - shares.min()), 1e-6)
    filled = np.where(missing, ordered[len(ordered) // 2], rows)
    odds = odds if weights is None else odds * weights
    return filled.astype(rows.dtype)[None], odds.astype(rows.dtype)


def spread_seeds(
    rows: np.ndarray, odds: np.ndarray | None, k: int, scale: np.ndarray, n_runs: int, rng: Random
) -> np.ndarray:
    """Return (T * n_runs, K, D) seeds that k-means++ chooses in T tables of (T, N, D) rows."""
    n_tables, n, _ = rows.shape
    limit = 1e15 if rows.itemsize == 4 else 1e145  # so that squares can be summed
    # Centred on a row that is typical, since an outlier would cost the others their digits.
    centre = np.sort(rows[:, :: -(-n // 7)], axis=1)[:, min(3, n // 4), None].astype(float)
    points = (
        ((rows - centre) / scale[..., None, :]).clip(-limit, limit).astype(rows.dtype, copy=False)
    )
    # The first seed has one trial. A run takes the same draws as scikit-learn's, so one seed
    # gives the same start in both.
    trials = 2 + int(math.log(k))
    draws = rng.random((n_tables * n_runs, 1 + (k - 1) * trials))
    draws = draws.take(np.maximum(np.arange(1 - trials, draws.shape[1]), 0), axis=1)
    chosen = kmeans_plus_plus(points, odds, draws.reshape(-1, k, trials))
    return rows[np.arange(n_tables).repeat(n_runs)[:, None], chosen].astype(float)


def kmeans(
    rows: Engine, seeds: np.ndarray, scale: np.ndarray, max_iter: int, tolerance: float
) -> np.ndarray:
    """Run Lloyd's algorithm from (B, K, D) seeds, until the squared shift is within tolerance."""
    densities = Densities.nearest_mean(DIAGONAL, seeds, scale)
    for _ in range(max_iter):
        before = densities.means
        densities = densities._replace(means=rows.e_step(densities, hard=True).means)
        shifts = (densities.means - before) / scale[..., None, :]
        if np.square(shifts).sum() <= tolerance * len(seeds):
            break
    return densities.means


def whitened_kmeans(rows: Engine, seeds: np.ndarray, overall: np.ndarray) -> Statistics:
    """Run k-means from (B, K, D) seeds, where rows of (B, 1, D, D) covariances are uncorrelated."""
    # In many columns, whitened noise drowns the clusters, so every other run plays it down.
    unexplained = 1 / np.square(POOLED.factorise(overall)[0]).sum(axis=2)
    damping = c.DAMPING * (np.arange(len(seeds)) % 2 == 0)[:, None, None]
    factors = POOLED.factorise(overall + POOLED.from_variances(damping * unexplained))[0]
    densities = Densities(POOLED, np.zeros(seeds.shape[:2]), seeds, factors)
    for _ in range(2 * c.LLOYD_ITERATIONS):
        statistics = rows.e_step(densities, hard=True)
        densities = densities._replace(means=statistics.means)
    return statistics


def partition(
    rows: Engine, form: Form, means: np.ndarray, scale: np.ndarray, coverage: Coverage | None
) -> Statistics:
    """Return the statistics of the rows nearest to each of (B, K, D) means."""
    statistics = rows.e_step(Densities.nearest_mean(form, means, scale), hard=True)
    if coverage is None:
        return statistics
    # Missing values were filled with the means, and EM would take long to undo that in a rare
    # column. One that is too rare to share out starts alike in all components.
    source, shares = rows.source, coverage.shares
    is_rare = shares * source.n_weighted < _RARE_VALUES * means.shape[1]
    seen = diagonals(statistics.scatters).sum(axis=1) / (shares * source.total_weight)
    variances = np.where(is_rare, coverage.variances, (1 - shares) * seen)
    scatters = statistics.scatters * form.outer(~is_rare * 1.0)
    means = np.where(is_rare, coverage.means, statistics.means)
    return statistics._replace(means=means, scatters=scatters).widened(variances[:, None])


def initial_statistics(
    method: str,
    rows: Engine,
    sample: Engine,
    form: Form,
    k: int,
    scale: np.ndarray,
    coverage: Coverage | None,
    rng: Random,
) -> Statistics:
    """Choose means on ``sample`` by one of scikit-learn's `METHODS`, and share out the rows."""
    table = sample.table
    points, odds = candidates(table, coverage)
    if method == "random":  # responsibilities
        shares = rng.random((table.n_rows, k))
        shares *= (table.row_weights(0, table.n_rows) / shares.sum(axis=1))[:, None]
        centre, total = points[:, :1].astype(float), None
        for share in shares.T:
            own = sample.on(table.with_rows(points[0], {WEIGHTS: share}))
            part = partition(own, form, centre, scale, coverage)
            total = part if total is None else total.beside(part)
        assert total is not None
        return total._replace(row_weight=table.row_weight)
    if method == "random_from_data":
        p = (
            None
            if odds is None
            else (odds[0] + np.float64(1e-300)) / (odds[0] + np.float64(1e-300)).sum()
        )
        seeds = points[:, rng.choice(table.n_rows, k, replace=table.n_rows < k, p=p)].astype(float)
    else:
        seeds = spread_seeds(points, odds, k, scale, 1, rng)
    if method == "kmeans":
        return partition(rows, form, kmeans(sample, seeds, scale, 100, 1e-4), scale, coverage)
    return partition(rows, form, seeds, scale, coverage).about(seeds)
