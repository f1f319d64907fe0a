"""Each column's own scale: over all rows, and within components, which sets the automatic floor."""

import math
from typing import NamedTuple

import numpy as np

from fastgmm.data.source import Source
from fastgmm.data.table import Table
from fastgmm.model.families import diagonals
from fastgmm.model.mixture import Ridge, factorise
from fastgmm.model.statistics import Statistics

FLOOR_SHARE = 1e-6  # of a column's typical variance within components
_TIGHTEST_SHARE = 1e-3  # and at most this share of its variance in any well-filled component
_WELL_FILLED = 10  # rows
_COLLAPSING = 1e-14  # a variance this far below the typical one is on its way to zero
_SPREAD_ROWS, _TIE_ROWS = 2**10, 2**14


class Scales(NamedTuple):
    """The columns' typical variances within components, (D,), and the ridge that follows."""

    variances: np.ndarray
    ridge: Ridge

    def at_least(self, floor: np.ndarray | float) -> "Scales":
        """Return these scales with a floor that is no lower than the one given."""
        return Scales(
            self.variances, Ridge(np.maximum(self.ridge.floor, floor), self.ridge.relative)
        )

    def at_most(self, variances: np.ndarray) -> "Scales":
        """Return these scales with variances no higher than those given, and a floor to match."""
        floor = np.minimum(self.ridge.floor, FLOOR_SHARE * variances)
        return Scales(np.minimum(self.variances, variances), Ridge(floor, self.ridge.relative))


def per_iteration(ridge: Ridge, source: Source) -> Ridge:
    """Return what an iteration must add for variances to settle an automatic ridge higher.

    A gap brings its component's variance into the statistics, and with it the ridge so far.
    """
    if source.coverage is None or not ridge.relative:
        return ridge
    return ridge._replace(floor=ridge.floor * source.coverage.shares)


def _sorted_columns(sample: Table) -> np.ndarray:
    """Return a bounded number of each column's values in order, in float64, with NaN last."""
    rows, step = sample.read(0, sample.n_rows, sample.dtype), -(-sample.n_rows // _SPREAD_ROWS)
    if not sample.has_gaps:
        ordered = np.sort(rows[::step], axis=0).astype(float, copy=False)
        # A rare flag must not be thinned away.
        for j in np.flatnonzero(ordered[0] == ordered[-1]).tolist() if step > 1 else ():
            others = rows[rows[:, j] != ordered[0, j], j][: len(ordered) // 2]
            ordered[: len(others), j] = others
            ordered[:, j].sort()
        return ordered
    # Each column is thinned on its own, or a rare one could lose all its values.
    ordered, counts = np.sort(rows, axis=0), (rows == rows).sum(axis=0)
    steps = -(-counts // _SPREAD_ROWS)
    ranks = np.arange(min(len(rows), _SPREAD_ROWS))[:, None] * steps
    ranks = np.where((ranks < counts) & (ranks + steps >= counts), counts - 1, ranks)  # both ends
    thinned = np.take_along_axis(ordered, np.minimum(ranks, len(rows) - 1), axis=0)
    return np.where(ranks < len(rows), thinned, np.nan).astype(float)


def constant_columns(sample: Table, among: np.ndarray | None = None) -> np.ndarray:
    """Return the columns that have one value at most, of all or ``among`` some."""
    rows = sample.read(0, sample.n_rows, sample.dtype)
    if among is None:  # a few rows rule out most
        among = np.flatnonzero(~((rows[:8] < rows[0]) | (rows[:8] > rows[0])).any(axis=0))
    values = rows[:, among]
    return among[~(np.fmin.reduce(values) < np.fmax.reduce(values))]


def quantiles(sample: Table) -> np.ndarray:
    """Return evenly spaced quantiles of each column's observed values.

    A column that the sample lacks is given its mean and variance in all rows, if they are known.
    """
    ordered = _sorted_columns(sample)
    if not sample.has_gaps:
        return ordered
    ranks = np.arange(len(ordered))[:, None] * (ordered == ordered).sum(axis=0) // len(ordered)
    found, known = np.take_along_axis(ordered, ranks, axis=0), sample.coverage
    if known is None:
        return np.nan_to_num(found)
    even = known.means + np.sqrt(3 * known.variances) * np.linspace(-1, 1, len(found))[:, None]
    return np.where(found == found, found, even)


def rounding_variances(sample: Table, k: int, uniform: bool) -> np.ndarray:
    """Return the variance that rounding took from each column: a twelfth of its step squared.

    It is zero for a column with few ties or uneven steps, and for all if ``k`` points make up the
    whole sample. If ``uniform``, all columns get the least of them.
    """
    steps = np.diff(_sorted_columns(sample), axis=0)
    n_steps, n_ties = np.count_nonzero(steps > 0, axis=0), np.count_nonzero(steps == 0, axis=0)
    if sample.weights is not None and sample.n_rows <= _SPREAD_ROWS:  # a count is so many ties
        n_ties = n_ties + (sample.total_weight / sample.row_weight - sample.n_rows)
    finest = steps.min(axis=0, where=steps > 0, initial=np.inf)
    # On a lattice, many steps are the finest. Among continuous values and a point mass, one is.
    n_finest = np.count_nonzero((steps > 0) & (steps < 1.5 * finest), axis=0)
    is_rounded = (n_steps > 0) & (n_steps < n_ties) & (5 * n_finest >= n_steps)
    if not is_rounded.any():
        return np.zeros(sample.n_features)
    if n_steps.max() < k:
        rows = sample.read(0, sample.n_rows, sample.dtype)
        if 0 < len(np.unique(rows[(rows == rows).all(axis=1)], axis=0)) <= k:
            return np.zeros(sample.n_features)
    variances = np.square(np.where(is_rounded, finest, 0)) / 12
    return np.full_like(variances, variances.min()) if uniform else variances


def no_finer_than_rounding(spread: np.ndarray, rounding: np.ndarray) -> np.ndarray:
    """Raise each rounded column's spread to its step, or k-means would cut along every flag."""
    return np.maximum(spread, np.sqrt(12 * rounding))


def value_counts(sample: Table, column: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a column's distinct values in order, and the weight of each."""
    cells = sample.read(0, sample.n_rows, sample.dtype)[:, column].astype(float)
    seen = ~np.isnan(cells)
    if sample.weights is None:
        return np.unique(cells[seen], return_counts=True)
    values, groups = np.unique(cells[seen], return_inverse=True)
    return values, np.bincount(groups, sample.weights.take(slice(None))[seen])


def overall_spread(sample: Table, uniform: bool) -> np.ndarray:
    """Return each column's standard deviation with outliers drawn in, or 1 if it is constant.

    If ``uniform``, all columns get the root mean square of those.
    """
    ordered = quantiles(sample)
    tail = (len(ordered) + 7) // 10
    low, reach = ordered[tail], ordered[-1 - tail] - ordered[tail]
    reach[reach <= 0] = np.inf
    values = np.minimum(np.maximum(ordered - low, -3 * reach), 4 * reach)
    values -= values.sum(axis=0) / len(values)
    with np.errstate(over="ignore"):
        variances = np.einsum("ij,ij->j", values, values) / len(values)
        if uniform:
            variances[:] = variances.sum() / len(variances)
    return np.where((variances > 1e-300) & (variances < np.inf), np.sqrt(variances), 1.0)


def _unexplained_shares(statistics: Statistics, relative: float) -> np.ndarray | float:
    """Return the share of each column's variance that the others do not explain.

    Where that is rounding error, as for a column that is the sum of others, return 1: such a
    direction has no scale of its own, and a floor near rounding error would make it noisy.
    """
    if statistics.family.diagonal:
        return 1.0
    pooled = statistics.scatters.sum(axis=1, keepdims=True)
    d = pooled.shape[-1]
    diagonal = pooled.reshape(len(pooled), -1)[:, :: d + 1]
    diagonal += np.where(diagonal > 0, relative * diagonal, 1.0)
    factors, _ = factorise(statistics.family, pooled)
    shares = 1 / (np.square(factors[:, 0]).sum(axis=1) * diagonal)
    return np.where(shares > 10 * d * relative, shares, 1.0)


def _sits_on_one_value(
    source: Source, suspects: np.ndarray, means: np.ndarray, shares: np.ndarray
) -> np.ndarray:
    """Say which (K, D) variances, among ``suspects``, have most rows at a single value.

    Their tiny variance is only what leaks in from rows nearby, and follows the floor itself.
    """
    sample = source.sample(_TIE_ROWS, np.random.default_rng(0))
    found = np.zeros(means.shape, bool)
    for j in np.flatnonzero(suspects.any(axis=0)).tolist():
        values, counts = value_counts(sample, j)
        if len(values):
            nearest = np.searchsorted((values[1:] + values[:-1]) / 2, means[:, j])
            found[:, j] = counts[nearest] > np.maximum(shares * counts.sum() / 2, sample.row_weight)
    return found & suspects


def within_components(
    statistics: Statistics, dtype: np.dtype, source: Source | None = None
) -> Scales:
    """Measure the scales in one model's statistics of ``source``, whose rows may be gone."""
    variances, (floor, relative) = within_each(statistics, dtype, source)
    return Scales(variances[0], Ridge(floor[0], relative))


def within_each(statistics: Statistics, dtype: np.dtype, source: Source | None = None) -> Scales:
    """Measure (B, D) scales. With a ``source``, there must be one model."""
    family, counts, means = statistics.family, statistics.counts, statistics.means
    epsilon, masses = float(np.finfo(dtype).eps), statistics.masses[..., None]
    models, columns = np.arange(len(counts))[:, None], np.arange(means.shape[2])
    variances = diagonals(statistics.scatters) / np.maximum(masses, 1e-300)

    # A variance below the resolution of the values is a collapse, and says nothing of scale.
    heaviest = means[models, counts.argmax(axis=1)[:, None]]
    live = variances > np.square(epsilon / 4 * (heaviest if family.shared else means))
    live &= masses >= 1.5 * statistics.row_weight
    shares, gaps = (counts / counts.sum(axis=1, keepdims=True))[..., None], means - heaviest
    between = (shares * np.square(gaps - (shares * gaps).sum(axis=1, keepdims=True))).sum(axis=1)
    widest = variances.max(axis=1, keepdims=True)
    if source is None:
        live &= variances >= _TIGHTEST_SHARE * widest
    else:
        suspects = variances < _TIGHTEST_SHARE * np.maximum(widest, _TIGHTEST_SHARE * between)
        if source.coverage is not None:  # a constant column's gaps hand its floor back as variance
            suspects |= source.coverage.variances == 0
        if (suspects := suspects & live).any():
            sitting = _sits_on_one_value(source, suspects[0], means[0], shares[0, :, 0])
            live &= ~(sitting[counts[0] > 0].all(axis=0) if family.shared else sitting)
    # The weighted median over the live components.
    order = variances.argsort(axis=1)
    running = (live * masses)[models[..., None], order, columns].cumsum(axis=1)
    constant, middle = running[:, -1] == 0, (running >= running[:, -1:] / 2).argmax(axis=1)
    typical = variances[models, order[models, middle, columns], columns]
    if constant.any():
        typical = np.where(constant, np.where(between > 0, between, 1.0), typical)
        constant &= between == 0

    live &= masses >= _WELL_FILLED * statistics.row_weight
    live &= variances > _COLLAPSING * typical[:, None]
    tightest = variances.min(axis=1, where=live, initial=np.inf)
    floor = np.minimum(FLOOR_SHARE * typical, _TIGHTEST_SHARE * tightest)
    # Enough to keep a covariance positive definite after rounding to the working precision.
    # Gaps are solved through the precision matrix, which needs more digits.
    has_gaps = source is not None and source.coverage is not None
    relative = math.sqrt(len(columns)) * max(4 * epsilon, 1e-10 if has_gaps else 1e-14)
    floor *= _unexplained_shares(statistics, relative)
    if family.isotropic:
        counted = ~constant | constant.all(axis=1, keepdims=True)
        for values in typical, floor:
            values[...] = values.mean(axis=1, where=counted, keepdims=True)
    return Scales(typical, Ridge(np.maximum(floor, 1e-300), relative))
