"""Starting points for EM. Each method gives statistics, from which a start is estimated."""

import math

import numpy as np

from fastgmm.data.passes import accumulate
from fastgmm.data.source import Random, Source
from fastgmm.data.table import Table
from fastgmm.fitting.scales import quantiles
from fastgmm.kernels.cpu.seeding import kmeans_plus_plus
from fastgmm.model.families import DIAG, Family, diagonals
from fastgmm.model.mixture import Densities
from fastgmm.model.statistics import Statistics

METHODS = ("kmeans", "k-means++", "random", "random_from_data")
_RARE_VALUES = 10  # per component
_GAP_ODDS = 1e-4  # of a seed with no values at all, against a complete one


def _rows_and_weights(sample: Table) -> tuple[np.ndarray, np.ndarray | None]:
    """Return rows to choose seeds among. Gaps are set to the median, and make a row less likely."""
    rows, weights = sample.read(0, sample.n_rows, sample.dtype), None
    if sample.weights is not None:
        weights = sample.weights.read(0, sample.n_rows, sample.dtype)
    if not sample.has_gaps:
        return rows, weights
    gaps, ordered = np.isnan(rows), quantiles(sample)
    shares = gaps.mean(axis=1)
    odds = np.maximum(_GAP_ODDS ** (shares - shares.min()), 1e-6) * (
        1 if weights is None else weights
    )
    filled = np.where(gaps, ordered[len(ordered) // 2], rows)
    return filled.astype(rows.dtype), odds.astype(rows.dtype)


def choose_spread(
    points: np.ndarray, weights: np.ndarray | None, k: int, n_runs: int, rng: Random
) -> np.ndarray:
    """Return the (T * n_runs, K) positions that k-means++ chooses in (T, N, D) points."""
    trials, n_runs = 2 + int(math.log(k)), len(points) * n_runs
    # The first seed has one trial. A run takes the same draws as scikit-learn's, so one seed
    # gives the same start in both.
    draws = rng.random((n_runs, 1 + (k - 1) * trials))
    draws = draws.take(np.maximum(np.arange(1 - trials, draws.shape[1]), 0), axis=1)
    return kmeans_plus_plus(points, weights, draws.reshape(n_runs, k, trials))


def spread_seeds(sample: Table, k: int, scale: np.ndarray, n_runs: int, rng: Random) -> np.ndarray:
    """Return (n_runs, K, D) rows chosen by k-means++, with distances in units of ``scale``."""
    rows, weights = _rows_and_weights(sample)
    limit = 1e15 if rows.itemsize == 4 else 1e145  # so that squares can be summed
    # Centred on a row that is typical, since an outlier would cost the others their digits.
    centre = np.sort(rows[:: -(-len(rows) // 7)], axis=0)[min(3, len(rows) // 4)].astype(float)
    points = ((rows - centre) / scale).clip(-limit, limit).astype(rows.dtype, copy=False)
    return rows[choose_spread(points[None], weights, k, n_runs, rng)].astype(float)


def random_seeds(sample: Table, k: int, rng: Random) -> np.ndarray:
    """Return (1, K, D) rows chosen at random by weight."""
    rows, weights = _rows_and_weights(sample)
    odds = (
        None
        if weights is None
        else (weights + np.float64(1e-300)) / (weights + np.float64(1e-300)).sum()
    )
    return rows[rng.choice(len(rows), k, replace=len(rows) < k, p=odds)][None].astype(float)


def kmeans(
    source: Source, seeds: np.ndarray, scale: np.ndarray, max_iter: int, tolerance: float
) -> np.ndarray:
    """Run Lloyd's algorithm from (B, K, D) seeds, until the squared shift is within tolerance."""
    densities = Densities.nearest_mean(DIAG, seeds, scale)
    for _ in range(max_iter):
        before = densities.means
        densities = densities._replace(means=accumulate(source, densities, hard=True).means)
        if np.square((densities.means - before) / scale).sum() <= tolerance * len(seeds):
            break
    return densities.means


def partition(source: Source, family: Family, means: np.ndarray, scale: np.ndarray) -> Statistics:
    """Return the statistics of the rows nearest to each of (B, K, D) means."""
    statistics = accumulate(source, Densities.nearest_mean(family, means, scale), hard=True)
    if source.coverage is None:
        return statistics
    # Gaps were filled with the means, and EM would take long to undo that in a rare column. One
    # that is too rare to share out starts alike in all components.
    known = source.coverage
    is_rare = known.shares * source.n_weighted < _RARE_VALUES * means.shape[1]
    seen = diagonals(statistics.scatters).sum(axis=1) / (known.shares * source.total_weight)
    variances = np.where(is_rare, known.variances, (1 - known.shares) * seen)
    scatters = statistics.scatters * family.outer(~is_rare * 1.0)
    means = np.where(is_rare, known.means, statistics.means)
    return statistics._replace(means=means, scatters=scatters).less(-variances[:, None])


def random_responsibilities(
    sample: Table, family: Family, k: int, scale: np.ndarray, rng: Random
) -> Statistics:
    """Return the statistics of rows that are shared among the components at random."""
    rows, _ = _rows_and_weights(sample)
    shares = rng.random((len(rows), k))
    shares /= shares.sum(axis=1, keepdims=True)
    if sample.weights is not None:
        shares *= sample.weights.take(slice(None))[:, None]
    centre = rows[None, :1].astype(float)
    parts = [partition(sample.with_rows(rows, share), family, centre, scale) for share in shares.T]
    counts, means, scatters = (
        np.concatenate([p[field] for p in parts], axis=1) for field in (1, 2, 3)
    )
    if family.shared:
        scatters = scatters.sum(axis=1, keepdims=True)
    return parts[0]._replace(
        counts=counts, means=means, scatters=scatters, row_weight=sample.row_weight
    )


def initial_statistics(
    method: str,
    source: Source,
    sample: Table,
    family: Family,
    k: int,
    scale: np.ndarray,
    rng: Random,
) -> Statistics:
    """Choose means on ``sample`` by one of `METHODS`, and share out ``source``'s rows."""
    if method == "random":
        return random_responsibilities(sample, family, k, scale, rng)
    if method == "random_from_data":
        seeds = random_seeds(sample, k, rng)
    else:
        seeds = spread_seeds(sample, k, scale, 1, rng)
    if method == "kmeans":
        return partition(source, family, kmeans(sample, seeds, scale, 100, 1e-4), scale)
    return partition(source, family, seeds, scale).about(seeds)
