"""Feeding a table to the kernels, a wave at a time."""

from collections.abc import Iterator

import numpy as np

from fastgmm.data.readers import FLOAT64
from fastgmm.data.table import Table
from fastgmm.kernels.layout import make_plan
from fastgmm.kernels.runner import Sweep
from fastgmm.model.mixture import Densities


def begin_sweep(
    table: Table, densities: Densities, dtype: np.dtype, assignment: int, centres: np.ndarray | None
) -> Sweep:
    """Set up a sweep, with moments if it has ``centres``, in float64 if float32 is too coarse."""
    family, log_weights, means, factors = densities
    _, k, d = means.shape
    moments, n_rows = centres is not None, table.n_rows
    plan = make_plan(dtype, family.scatter, family.isotropic, assignment, moments, n_rows, d, k)
    sweep = table.sweep
    if sweep is None or (sweep.plan, sweep.dtype, len(sweep.totals)) != (plan, dtype, len(means)):
        copies = table.weights is not None or table.whole(dtype) is None or dtype != table.dtype
        table.sweep = sweep = None  # frees the old memory first
        table.sweep = sweep = Sweep(plan, dtype, len(means), n_rows, table.threads, copies)
    coarse = sweep.begin(log_weights, means, factors, means if centres is None else centres)
    if coarse > table.coarse_share:
        return begin_sweep(table, densities, FLOAT64, assignment, centres)
    return sweep


def waves(table: Table, sweep: Sweep) -> Iterator[tuple[slice, np.ndarray, np.ndarray | None]]:
    """Yield each wave's positions, rows and weights."""
    memory, n_rows = None, table.n_rows
    if table.whole(sweep.dtype) is None:
        memory = np.empty(sweep.wave_rows * table.n_features, sweep.dtype)
    for start in range(0, n_rows, sweep.wave_rows):
        stop = min(start + sweep.wave_rows, n_rows)
        weights = None if table.weights is None else table.weights.read(start, stop, sweep.dtype)
        yield slice(start, stop), table.read(start, stop, sweep.dtype, memory), weights
        if table.on_wave is not None:
            table.on_wave(stop)
