"""Passes that sum over the rows of any source. Each is a task on one table, mapped and merged.

The kernels do not check their input. NaN, infinity and overflow all reach a pass's totals, and
only then are the rows searched for the cause.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from fastgmm.data.groups import Groups
from fastgmm.data.readers import FLOAT32, FLOAT64
from fastgmm.data.shortlist import Picked, Shortlist
from fastgmm.data.source import Source
from fastgmm.data.sweeps import begin_sweep, waves
from fastgmm.data.table import Table
from fastgmm.kernels.cpu.runner import ThreadedSweep, no_outputs
from fastgmm.kernels.layout import ENTROPY, HARD, LOG_LIKELIHOOD, POOLED, SOFT
from fastgmm.kernels.packing import cancellation_kernel
from fastgmm.kernels.sweep import Sweep
from fastgmm.model.mixture import Densities
from fastgmm.model.statistics import NO_CUSHION, Statistics

# Moments are taken again, about the new means, if centring them shrank a variance this much.
_MOST_CANCELLATION = {FLOAT32: 50.0, FLOAT64: 1e3}
_RESOLUTION = {dtype: 4 * float(np.finfo(dtype).eps) for dtype in (FLOAT32, FLOAT64)}
_MOST_RECENTRINGS = 3


class Watch(NamedTuple):
    """Asks a pass for the ``size`` rows that a single model explains least well."""

    size: int
    limit: float  # on their log-density


def _run_waves(table: Table, sweep: Sweep, worst: Shortlist | None) -> None:
    outputs = no_outputs(sweep.dtype)
    for rows, matrix, weights in waves(table, sweep):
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
    table: Table, sweep: Sweep, worst: Shortlist | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Run a sweep over all rows, and return each model's log-likelihood and entropy."""
    if isinstance(table, Groups):
        assert isinstance(sweep, ThreadedSweep)
        sweep.run_apart(*table.operands())
    else:
        _run_waves(table, sweep, worst)
    likelihood, entropy = sweep.totals[:, LOG_LIKELIHOOD], sweep.totals[:, ENTROPY].copy()
    if table.weights is not None:
        likelihood, entropy = likelihood * table.weight_unit, entropy * table.weight_unit
    return likelihood + sweep.packed.shifts * table.model_weights, entropy


def _statistics(
    densities: Densities, centres: np.ndarray, assignment: int, watch: Watch | None, table: Table
) -> tuple[Statistics, Shortlist | None]:
    sweep = begin_sweep(table, densities, table.dtype, assignment, centres)
    worst = watch and Shortlist(*watch)
    likelihood, entropy = _sum_over_rows(table, sweep, worst)
    counts, means, scatters, finite = sweep.moments()
    if not (finite and math.isfinite(sum(likelihood.tolist()))):
        table.sweep = None  # its scratch memory is no longer finite
        table.require_finite()
        if sweep.dtype == FLOAT32:
            return _statistics(densities, centres, assignment, watch, table.in_float64())
        raise ValueError(
            "X has values so far apart that their squares overflow float64. "
            "Rescale the columns, or drop the extreme rows."
        )
    if densities.family.shared and sweep.plan.scatter != POOLED:  # see `begin_sweep`
        scatters = scatters.sum(axis=1, keepdims=True)
    if table.weights is not None:
        counts *= table.weight_unit
        scatters *= table.weight_unit
    moments = counts, means, scatters
    return Statistics(densities.family, *moments, likelihood, table.row_weight, entropy), worst


def accumulate_and_watch(
    source: Source,
    densities: Densities,
    watch: Watch | None,
    assignment: int = SOFT,
    cushion: np.ndarray = NO_CUSHION,
) -> tuple[Statistics, Picked | None]:
    """Return what `accumulate` does, and the rows that ``watch`` asks for if there are any."""
    centres, dtype = densities.means, source.dtype
    for _ in range(1 + _MOST_RECENTRINGS):
        found = source.reduce(partial(_statistics, densities, centres, assignment, watch))
        if found is None:
            return Statistics.of_nothing(densities.family, densities.means), None
        statistics, worst = found
        # Judged on the total: a sorted chunk cancels badly in components that hardly reach it.
        loss = cancellation_kernel()(*statistics[1:4], centres, cushion, _RESOLUTION[dtype])
        if loss <= _MOST_CANCELLATION[dtype]:
            break
        centres = statistics.means
    if not isinstance(source, Table):
        statistics = statistics._replace(row_weight=source.row_weight)
    return statistics, worst and worst.picked()


def accumulate(
    source: Source, densities: Densities, *, hard: bool = False, cushion: np.ndarray = NO_CUSHION
) -> Statistics:
    """Return the rows' statistics under each model: the E-step.

    With ``hard``, each row goes wholly to its best component, as in k-means. Rounding error that
    is small beside a (D,) ``cushion`` of scatter is not worth another pass.
    """
    return accumulate_and_watch(source, densities, None, HARD if hard else SOFT, cushion)[0]


def _likelihood(densities: Densities, dtype: np.dtype, table: Table) -> tuple[float, float]:
    sweep = begin_sweep(table, densities, np.promote_types(dtype, table.dtype), SOFT, None)
    (likelihood,), (entropy,) = (sums.tolist() for sums in _sum_over_rows(table, sweep))
    if math.isfinite(likelihood):
        return likelihood, entropy
    table.require_finite()
    return _likelihood(densities, FLOAT64, table) if sweep.dtype == FLOAT32 else (-math.inf, 0.0)


def likelihood_and_entropy(
    source: Source, densities: Densities, dtype: np.dtype
) -> tuple[float, float]:
    """Return one model's total log-likelihood, and the total entropy of its responsibilities."""
    totals = source.reduce(partial(_likelihood, densities, dtype))
    source.require_rows()
    return totals


def _digest(table: Table) -> int:
    multipliers = np.random.PCG64(0).random_raw(table.n_features + 1) | np.uint64(1)

    def scramble(words: np.ndarray, odd: np.ndarray) -> np.ndarray:
        words = (words ^ words >> np.uint64(32)) * odd
        return words ^ words >> np.uint64(29)

    total = 0
    for start, stop in table.chunks():
        values = np.ones((stop - start, table.n_features + 1))
        values[:, 1:] = table.read(start, stop, table.dtype)
        if table.weights is not None:
            values[:, 0] = table.weights.take(slice(start, stop))
        values[np.isnan(values)] = np.nan  # it has many bit patterns
        rows = scramble(values.view(np.uint64), multipliers).sum(axis=1)
        total += int(scramble(rows, multipliers[0])[values[:, 0] > 0].sum())
    return total


def digest(source: Source) -> int:
    """Return a hash of the weighted rows that depends on neither their order nor their chunks."""
    return source.reduce(_digest) % 2**64
