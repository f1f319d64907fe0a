"""Feeding a table to the kernels, a wave at a time."""

from collections.abc import Iterator

import numpy as np

from fastgmm.data.readers import FLOAT64
from fastgmm.data.table import Table
from fastgmm.kernels.columns import Columns
from fastgmm.kernels.layout import FULL, POOLED, make_plan
from fastgmm.kernels.runner import Sweep
from fastgmm.model.mixture import Densities


def begin_sweep(
    table: Table, densities: Densities, dtype: np.dtype, assignment: int, centres: np.ndarray | None
) -> Sweep:
    """Set up a sweep, with moments if it has ``centres``, in float64 if float32 is too coarse."""
    family, log_weights, means, factors = densities
    _, k, d = means.shape
    n_rows, gaps = table.rows_per_model, table.has_gaps
    scatter, isotropic = family.scatter, family.isotropic and not gaps
    if gaps and scatter == POOLED:  # each component fills the gaps in its own way
        scatter, factors = FULL, factors.repeat(k, axis=1)
    plan = make_plan(dtype, scatter, isotropic, assignment, centres is not None, gaps, n_rows, d, k)
    sweep = table.sweep
    if sweep is None or (sweep.plan, sweep.dtype, len(sweep.totals)) != (plan, dtype, len(means)):
        copies = table.weights is not None or table.in_place(dtype) is None or dtype != table.dtype
        table.sweep = sweep = None  # frees the old memory first
        table.sweep = sweep = Sweep(plan, dtype, len(means), n_rows, table.threads, copies)
    coarse = sweep.begin(log_weights, means, factors, means if centres is None else centres)
    if coarse > table.coarse_share:
        return begin_sweep(table, densities, FLOAT64, assignment, centres)
    return sweep


def waves(
    table: Table, sweep: Sweep
) -> Iterator[tuple[slice, np.ndarray | Columns, np.ndarray | None]]:
    """Yield each wave's positions, rows and weights."""
    dtype, n_rows = sweep.dtype, table.n_rows
    if (whole := table.in_place(dtype)) is None:
        memory = np.empty(sweep.wave_rows * table.n_features, dtype)
    for start in range(0, n_rows, sweep.wave_rows):
        stop = min(start + sweep.wave_rows, n_rows)
        weights = None if table.weights is None else table.weights.read(start, stop, dtype)
        rows = table.read(start, stop, dtype, memory) if whole is None else whole[start:stop]
        yield slice(start, stop), rows, weights
        if table.on_wave is not None:
            table.on_wave(stop)
