"""The tasks that sum over a table's rows: the E-step, and the likelihood alone.

The kernels do not check their input. NaN, infinity and overflow all reach a pass's totals, and
only then are the rows searched for the cause.
"""

import math
from typing import NamedTuple

import numpy as np

from fastgmm.data.groups import Groups
from fastgmm.data.readers import FLOAT32, FLOAT64
from fastgmm.data.shortlist import Shortlist
from fastgmm.data.table import Table
from fastgmm.engine.devices import Device
from fastgmm.kernels.cpu.runner import ThreadedSweep, no_outputs
from fastgmm.kernels.layout import ENTROPY, LOG_LIKELIHOOD, SOFT
from fastgmm.kernels.sweep import Sweep
from fastgmm.models.densities import Densities
from fastgmm.models.statistics import Statistics


class OutlierScan(NamedTuple):
    """Asks a pass for the ``size`` rows that a single model explains least well."""

    size: int
    limit: float  # on their log-density


def _run_waves(device: Device, table: Table, sweep: Sweep, worst: Shortlist | None) -> None:
    outputs = no_outputs(sweep.dtype)
    for rows, matrix, weights in device.waves(table, sweep):
        if worst is not None:
            outputs = outputs._replace(log_densities=np.empty(len(matrix), sweep.dtype))
        sweep.run(matrix, weights, outputs)
        if worst is not None:
            keys = outputs.log_densities
            if table.weights is not None:
                keys[table.weights.take(rows) == 0] = np.inf
            if len(found := worst.contenders(keys)):
                worst.add(keys[found], table.pick(rows.start + found))


def _sum_over_rows(
    device: Device, table: Table, sweep: Sweep, worst: Shortlist | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Run a sweep over all rows, and return each model's log-likelihood and entropy."""
    if isinstance(table, Groups):
        assert isinstance(sweep, ThreadedSweep)
        sweep.run_apart(*table.operands(sweep.dtype), no_outputs(sweep.dtype))
    else:
        _run_waves(device, table, sweep, worst)
    likelihood, entropy = sweep.totals[:, LOG_LIKELIHOOD], sweep.totals[:, ENTROPY].copy()
    if table.weights is not None:
        likelihood, entropy = likelihood * table.weight_unit, entropy * table.weight_unit
    return likelihood + sweep.packed.shifts * table.model_weights, entropy


def statistics(
    device: Device,
    densities: Densities,
    dtype: np.dtype,
    centres: np.ndarray,
    assignment: int,
    scan: OutlierScan | None,
    table: Table,
) -> tuple[Statistics, Shortlist | None]:
    """Return a table's statistics, from moments about ``centres``, and its outliers."""
    sweep = device.begin(
        table, densities, np.promote_types(dtype, table.dtype), assignment, centres
    )
    worst = scan and Shortlist(*scan)
    totals, entropy = _sum_over_rows(device, table, sweep, worst)
    counts, means, scatters, finite = sweep.moments()
    if not (finite and math.isfinite(sum(totals.tolist()))):
        table.require_finite()
        if sweep.dtype == FLOAT32:
            return statistics(device, densities, FLOAT64, centres, assignment, scan, table)
        raise ValueError(
            "X has values so far apart that their squares overflow float64. "
            "Rescale the columns, or drop the extreme rows."
        )
    device.end(sweep)
    if table.weights is not None:
        counts *= table.weight_unit
        scatters *= table.weight_unit
    moments = counts, means, densities.form.pool(scatters)  # see `Densities.separate`
    return Statistics(densities.form, *moments, totals, table.row_weight, entropy), worst


def likelihood(
    device: Device, densities: Densities, dtype: np.dtype, table: Table
) -> tuple[np.ndarray, np.ndarray]:
    """Return each model's log-likelihood of a table, and the entropy of its responsibilities."""
    sweep = device.begin(table, densities, np.promote_types(dtype, table.dtype), SOFT)
    totals, entropy = _sum_over_rows(device, table, sweep)
    if math.isfinite(sum(totals.tolist())):
        device.end(sweep)
        return totals, entropy
    table.require_finite()
    if sweep.dtype == FLOAT32:
        return likelihood(device, densities, FLOAT64, table)
    is_finite = np.isfinite(totals)
    return np.where(is_finite, totals, -np.inf), np.where(is_finite, entropy, 0)
