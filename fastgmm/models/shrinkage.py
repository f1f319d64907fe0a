"""Shrinkage: what a component has too few rows to estimate, it borrows from the others.

A covariance is a size, a set of variances and a correlation matrix, and each needs more rows than
the one before. With n of the R rows that a part needs, a component keeps n / R of its own estimate
and takes the rest from the pool, as in regularised discriminant analysis (Friedman, 1989). From R
rows on it takes nothing, so ordinary fits stay maximum likelihood.
"""

import numpy as np

from fastgmm.models.forms import DENSE, Form, diagonals
from fastgmm.models.statistics import Statistics

ROWS_FOR_A_SIZE, ROWS_FOR_VARIANCES, ROWS_PER_CORRELATED_COLUMN = 3, 8, 4
_BEYOND_CHANCE = 2.0
_DEPENDENT = 1e-6  # added to correlation matrices, so that dependent columns leave a determinant


def rows_needed(form: Form, d: int) -> int:
    """Return the rows from which on a covariance borrows nothing."""
    if d == 1 or form.isotropic:
        return ROWS_FOR_A_SIZE
    return ROWS_PER_CORRELATED_COLUMN * d if form.correlated else ROWS_FOR_VARIANCES


def _borrowed(rows: np.ndarray, needed: float) -> np.ndarray:
    return np.maximum(1 - rows / needed, 0)[..., None]


def _shrunk_variances(
    own: np.ndarray, rows: np.ndarray, typical: np.ndarray, floors: np.ndarray
) -> np.ndarray:
    """Draw (B, C, D) variances towards the typical ones: first at their own size, then at any."""
    units, d = np.maximum(typical, floors), own.shape[2]
    # The median, or one wild column would widen all the others.
    sizes = np.sort(own / units, axis=2)[..., (d - 1) // 2, None]
    own = own + _borrowed(rows, ROWS_FOR_VARIANCES) * (sizes * units - own)
    return own + _borrowed(rows, ROWS_FOR_A_SIZE) * (typical - own)


def _noise_shares(correlations: np.ndarray, pooled: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return how much of the distance of (B, C) correlation matrices from the pool is chance.

    By chance, n rows lower a log-determinant by about ``D + (n - D) ln(1 - D / n)``. Far more shows
    thin directions of the component's own, which borrowing would fill in.
    """
    d, shares = correlations.shape[-1], np.ones(rows.shape)
    if (known := rows > d + 1).any():
        own, pool = (
            np.log(diagonals(DENSE.factorise(matrices)[0])).sum(axis=-1)
            for matrices in (correlations[known][None], pooled)
        )
        n, distances = rows[known] - 1, 2 * (own[0] - np.broadcast_to(pool, rows.shape)[known])
        chance = _BEYOND_CHANCE * (d + (n - d) * np.log1p(-d / n))
        shares[known] = (chance / np.fmax(distances, chance)) ** 3
    return shares


def shrink(statistics: Statistics, floors: np.ndarray) -> tuple[Statistics, np.ndarray | None]:
    """Return the statistics with shrunk scatters, and if any are, the (B, C) shares borrowed."""
    form, masses, d = statistics.form, statistics.masses, statistics.means.shape[2]
    if masses.min() >= (needed := rows_needed(form, d)) * statistics.row_weight:
        return statistics, None
    rows, masses, scatters = masses / statistics.row_weight, masses[..., None], statistics.scatters
    variances = own = diagonals(scatters) / np.maximum(masses, 1e-300)
    if rows.min() < ROWS_FOR_VARIANCES:
        typical = statistics.typical_variances()[:, None]
        variances = _shrunk_variances(
            form.project(own[..., None])[..., 0], rows, typical, floors[:, None]
        )
    shares = _borrowed(rows, needed)
    if not form.correlated or d == 1:
        scatters = np.where(shares > 0, masses * variances, diagonals(scatters))[..., None]
        return statistics._replace(scatters=scatters), shares[..., 0]

    # In place from here on, since wide matrices take longer to allocate than to multiply.
    units = 1 / np.sqrt(np.maximum(masses * own, 1e-300))
    matrices = scatters * units[..., None]
    matrices *= units[..., None, :]
    diagonals(matrices.clip(-1, 1, out=matrices))[...] = 1 + _DEPENDENT
    total = rows.sum(axis=1, keepdims=True)
    kept = (1 - _borrowed(total, needed)) * (rows / total)[:, None]  # the pool may be small too
    pooled = (kept @ matrices.reshape(*rows.shape, -1)).reshape(-1, 1, d, d)
    diagonals(pooled)[...] = 1 + _DEPENDENT
    shares *= _noise_shares(matrices, pooled, rows * (shares[..., 0] > 0))[..., None]
    matrices -= pooled
    matrices *= 1 - shares[..., None]
    matrices += pooled
    diagonals(matrices)[...] = 1
    matrices *= DENSE.outer(np.sqrt(masses * variances))
    matrices = (matrices + matrices.swapaxes(2, 3)) / 2
    np.copyto(matrices, scatters, where=shares[..., None] == 0)
    return statistics._replace(scatters=matrices), shares[..., 0]


def shrink_rare_columns(statistics: Statistics, seen: np.ndarray) -> Statistics:
    """Weaken the correlations of columns that too few rows observe, which could be fitted exactly.

    An iteration moves a column by the share that is ``seen``, and this pulls back in proportion. So
    where a share b is borrowed, EM settles with about b squared of the variance unexplained.
    """
    form, rows = statistics.form, statistics.masses[..., None] / statistics.row_weight
    borrowed = _borrowed(rows * seen * seen.mean(), rows_needed(form, len(seen)))[..., 0]
    if not (form.correlated and borrowed.any()):
        return statistics
    kept = DENSE.outer(1 - seen * (1 - seen) * np.square(borrowed) / 2)
    diagonals(kept)[...] = 1
    return statistics._replace(scatters=statistics.scatters * kept)
