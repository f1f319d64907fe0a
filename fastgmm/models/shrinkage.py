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


def shrink(statistics: Statistics, floors: np.ndarray) -> tuple[Statistics, np.ndarray | None]:
    """Return the statistics with shrunk scatters, and if any are, the (B, C) shares borrowed."""
    form, masses, d = statistics.form, statistics.masses, statistics.means.shape[2]
    if masses.min() >= (needed := rows_needed(form, d)) * statistics.row_weight:
        return statistics, None
    rows, masses = masses / statistics.row_weight, masses[..., None]
    variances = own = diagonals(statistics.scatters) / np.maximum(masses, 1e-300)
    if rows.min() < ROWS_FOR_VARIANCES:
        typical = statistics.typical_variances()[:, None]
        variances = _shrunk_variances(
            form.project(own[..., None])[..., 0], rows, typical, floors[:, None]
        )
    shares = _borrowed(rows, needed)
    if not form.correlated:
        scatters = np.where(shares > 0, masses * variances, statistics.scatters[..., 0])[..., None]
        return statistics._replace(scatters=scatters), shares[..., 0]

    units = np.sqrt(np.maximum(masses * own, 1e-300))
    correlations = (statistics.scatters / units[..., :, None] / units[..., None, :]).clip(-1, 1)
    pooled = np.einsum("bc,bcij->bij", rows, correlations)[:, None]
    total = rows.sum(axis=1, keepdims=True)
    pooled *= ((1 - _borrowed(total, needed)) / total[..., None])[
        ..., None
    ]  # the pool may be small too
    correlations += shares[..., None] * (pooled - correlations)
    diagonals(correlations)[...] = 1
    correlations *= DENSE.outer(np.sqrt(masses * variances))
    scatters = np.where(shares[..., None] > 0, correlations, statistics.scatters)
    return statistics._replace(scatters=scatters), shares[..., 0]
