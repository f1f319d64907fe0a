"""Each column's own scale: over all rows, and within components, which sets the automatic floor."""

import math
from typing import NamedTuple

import numpy as np

from fastgmm.data.table import Table
from fastgmm.model.families import diagonals
from fastgmm.model.mixture import Ridge, factorise
from fastgmm.model.statistics import Statistics

FLOOR_SHARE = 1e-6  # of a column's typical variance within components
_TIGHTEST_SHARE = 1e-3  # and at most this share of its variance in any well-filled component
_WELL_FILLED = 10  # rows
_SPREAD_ROWS = 1024


class Scales(NamedTuple):
    """The columns' typical variances within components, (D,), and the ridge that follows."""

    variances: np.ndarray
    ridge: Ridge


def overall_spread(sample: Table, uniform: bool) -> np.ndarray:
    """Return each column's standard deviation with outliers drawn in, or 1 if it is constant.

    If ``uniform``, all columns get the root mean square of those.
    """
    rows = sample.read(0, sample.n_rows, sample.dtype)[:: -(-sample.n_rows // _SPREAD_ROWS)]
    ordered = np.sort(rows, axis=0).astype(float, copy=False)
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
    if statistics.scatters.shape[-1] == 1:
        return 1.0
    pooled = statistics.scatters.sum(axis=1, keepdims=True)
    d = pooled.shape[-1]
    diagonal = pooled.reshape(-1)[:: d + 1]
    diagonal += np.where(diagonal > 0, relative * diagonal, 1.0)
    factors, _ = factorise(pooled)
    shares = 1 / np.square(factors[0, 0] * np.sqrt(diagonal)).sum(axis=0)
    return np.where(shares > 10 * d * relative, shares, 1.0)


def within_components(statistics: Statistics, dtype: np.dtype) -> Scales:
    """Measure the scales in one model's statistics, which were computed in ``dtype``."""
    family, counts, means = statistics.family, statistics.counts[0], statistics.means[0]
    epsilon, total = float(np.finfo(dtype).eps), counts.sum()
    shares = counts / total
    masses = np.full((1, 1), total) if family.shared else counts[:, None]
    variances = diagonals(statistics.scatters[0]) / np.maximum(masses, 1e-300)

    # A variance below the resolution of the values, or far below its column's, is a collapse.
    rounding = np.square(epsilon / 4 * means)
    live = variances > (np.einsum("k,kd->d", shares, rounding) if family.shared else rounding)
    live &= masses >= 1.5 * statistics.row_weight
    weights = live * masses
    support = weights.sum(axis=0)
    logs = np.log(variances, out=np.zeros(variances.shape), where=live)
    typical = np.exp((weights * logs).sum(axis=0) / np.maximum(support, 1e-300))
    constant = support == 0
    if constant.any():
        gaps = means - means[counts.argmax()]
        between = np.einsum("k,kd->d", shares, np.square(gaps - np.einsum("k,kd->d", shares, gaps)))
        typical = np.where(constant & (between > 0), between, typical)
        constant &= between == 0

    live &= masses >= _WELL_FILLED * statistics.row_weight
    tightest = variances.min(axis=0, where=live, initial=np.inf)
    floor = np.minimum(FLOOR_SHARE * typical, _TIGHTEST_SHARE * tightest)
    # Enough to keep a covariance positive definite after rounding to the working precision.
    relative = math.sqrt(len(floor)) * max(4 * epsilon, 1e-14)
    floor *= _unexplained_shares(statistics, relative)
    if family.isotropic and not constant.all():
        typical[:], floor[:] = typical[~constant].mean(), floor[~constant].mean()
    return Scales(typical, Ridge(np.maximum(floor, 1e-300), relative))
