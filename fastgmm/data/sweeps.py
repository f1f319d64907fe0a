"""Feeding a table to the kernels, a wave at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fastgmm.data.readers import FLOAT64
from fastgmm.data.table import Table
from fastgmm.kernels.cpu.runner import ThreadedSweep
from fastgmm.kernels.cuda import layout as card_layout
from fastgmm.kernels.cuda.runner import CardSweep
from fastgmm.kernels.layout import FULL, POOLED, Plan, make_plan
from fastgmm.kernels.sweep import Sweep
from fastgmm.model.mixture import Densities


def _new_sweep(table: Table, plan: Plan, dtype: np.dtype, n_models: int) -> Sweep:
    if table.on_card is not None:
        return CardSweep(plan, dtype, n_models, table.on_card.card)
    copies = table.weights is not None or table.in_place(dtype) is None or dtype != table.dtype
    return ThreadedSweep(plan, dtype, n_models, table.rows_per_model, table.threads, copies)


def begin_sweep(
    table: Table, densities: Densities, dtype: np.dtype, assignment: int, centres: np.ndarray | None
) -> Sweep:
    """Set up a sweep, with moments if it has ``centres``, in float64 if float32 is too coarse."""
    family, log_weights, means, factors = densities
    _, k, d = means.shape
    moments, gaps = centres is not None, table.has_gaps
    scatter, isotropic = family.scatter, family.isotropic and not gaps
    if gaps and scatter == POOLED:  # each component fills the gaps in its own way
        scatter, factors = FULL, factors.repeat(k, axis=1)
    if table.on_card is None:
        rows = gaps, table.reader.row_major, table.rows_per_model
        plan = make_plan(dtype, scatter, isotropic, assignment, moments, *rows, d, k)
    else:
        plan = card_layout.make_plan(dtype, scatter, isotropic, assignment, moments, d, k)
    sweep = table.sweep
    if sweep is None or (sweep.plan, sweep.dtype, len(sweep.totals)) != (plan, dtype, len(means)):
        table.sweep = sweep = None  # frees the old memory first
        table.sweep = sweep = _new_sweep(table, plan, dtype, len(means))
    coarse = sweep.begin(log_weights, means, factors, means if centres is None else centres)
    if coarse > table.coarse_share:
        return begin_sweep(table, densities, FLOAT64, assignment, centres)
    return sweep


def _host_waves(table: Table, sweep: Sweep) -> Iterator[tuple[slice, Any, np.ndarray | None]]:
    dtype, n_rows = sweep.dtype, table.n_rows
    if (whole := table.in_place(dtype)) is None:
        memory = np.empty(sweep.wave_rows * table.n_features, dtype)
    for start in range(0, n_rows, sweep.wave_rows):
        stop = min(start + sweep.wave_rows, n_rows)
        weights = None if table.weights is None else table.weights.read(start, stop, dtype)
        rows = table.read(start, stop, dtype, memory) if whole is None else whole[start:stop]
        yield slice(start, stop), rows, weights


def waves(table: Table, sweep: Sweep) -> Iterator[tuple[slice, Any, Any]]:
    """Yield each wave's positions, and its rows and weights as `Sweep.run` takes them."""
    if table.on_card is None:
        found = _host_waves(table, sweep)
    else:
        found = table.on_card.waves(sweep.wave_rows)
    for wave in found:
        yield wave
        if table.on_wave is not None:
            table.on_wave(wave[0].stop)
