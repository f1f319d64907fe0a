"""Passes over a table: statistics for fitting, and per-row results for prediction.

The kernels do not check their input. NaN, infinity and overflow all reach a pass's totals, and
only then are the rows searched for the cause.
"""

import math
from collections.abc import Iterator
from typing import Literal

import numpy as np

from fastgmm.data.readers import FLOAT32, FLOAT64
from fastgmm.data.table import Table
from fastgmm.data.worst_rows import WorstRows
from fastgmm.kernels.layout import DISTANCES, ENTROPY, HARD, LOG_LIKELIHOOD, SOFT, make_plan
from fastgmm.kernels.runner import Sweep, no_outputs
from fastgmm.model.mixture import Densities
from fastgmm.model.statistics import Statistics

Result = Literal["labels", "log_densities", "probabilities", "distances"]
# For each result: the sweep's assignment, and the field of `Outputs` that receives it.
_RESULTS = {
    "labels": (HARD, "labels"),
    "log_densities": (SOFT, "log_densities"),
    "probabilities": (SOFT, "components"),
    "distances": (DISTANCES, "components"),
}
# Moments are taken again, about the new means, if centring them shrank a variance this much.
_MOST_CANCELLATION = {FLOAT32: 50.0, FLOAT64: 1e3}
_MOST_RECENTRINGS = 3


def _prepare(
    table: Table, densities: Densities, dtype: np.dtype, assignment: int, centres: np.ndarray | None
) -> Sweep:
    """Set up a sweep, with moments if it has ``centres``, in float64 if float32 is too coarse."""
    family, log_weights, means, factors = densities
    _, k, d = means.shape
    moments = centres is not None
    plan = make_plan(
        dtype, family.scatter, family.isotropic, assignment, moments, table.n_rows, d, k
    )
    sweep = table.sweep
    if sweep is None or (sweep.plan, sweep.dtype, len(sweep.totals)) != (plan, dtype, len(means)):
        copies = table.weights is not None or table.whole(dtype) is None or dtype != table.dtype
        table.sweep = sweep = None  # frees the old memory first
        table.sweep = sweep = Sweep(plan, dtype, len(means), table.n_rows, table.threads, copies)
    coarse = sweep.begin(log_weights, means, factors, means if centres is None else centres)
    if coarse > table.coarse_share:
        return _prepare(table, densities, FLOAT64, assignment, centres)
    return sweep


def _waves(table: Table, sweep: Sweep) -> Iterator[tuple[slice, np.ndarray, np.ndarray | None]]:
    memory = None
    if table.whole(sweep.dtype) is None:
        memory = np.empty(sweep.wave_rows * table.n_features, sweep.dtype)
    for start in range(0, table.n_rows, sweep.wave_rows):
        stop = min(start + sweep.wave_rows, table.n_rows)
        weights = None if table.weights is None else table.weights.read(start, stop, sweep.dtype)
        yield slice(start, stop), table.read(start, stop, sweep.dtype, memory), weights
        if table.on_wave is not None:
            table.on_wave(stop)


def _sum_over_rows(table: Table, sweep: Sweep, worst: WorstRows | None = None) -> np.ndarray:
    """Run a sweep over all rows, and return each model's log-likelihood."""
    outputs = no_outputs(sweep.dtype)
    for rows, matrix, weights in _waves(table, sweep):
        if worst is not None:
            outputs = outputs._replace(log_densities=np.empty(len(matrix), sweep.dtype))
        sweep.run(matrix, weights, outputs)
        if worst is not None:
            worst.add(rows.start, outputs.log_densities, weights)
    unit = 1.0 if table.weights is None else table.weights.unit
    return sweep.totals[:, LOG_LIKELIHOOD] * unit + sweep.packed.shifts * table.total_weight


def accumulate(
    table: Table, densities: Densities, *, hard: bool = False, worst: WorstRows | None = None
) -> Statistics:
    """Return the rows' statistics under each model: the E-step.

    With ``hard``, each row goes wholly to its best component, as in k-means. ``worst`` collects
    the rows that a single model explains least well.
    """
    dtype, centres, recentrings = table.dtype, densities.means, 0
    while True:
        sweep = _prepare(table, densities, dtype, HARD if hard else SOFT, centres)
        log_likelihood = _sum_over_rows(table, sweep, worst)
        counts, means, scatters, cancellation = sweep.moments()
        if math.isnan(cancellation) or not math.isfinite(sum(log_likelihood.tolist())):
            table.sweep = None  # its scratch memory is no longer finite
            table.require_finite()
            if sweep.dtype == FLOAT64:
                raise ValueError(
                    "X has values so far apart that their squares overflow float64. "
                    "Rescale the columns, or drop the extreme rows."
                )
            dtype = FLOAT64
        elif cancellation > _MOST_CANCELLATION[sweep.dtype] and recentrings < _MOST_RECENTRINGS:
            centres, recentrings = means, recentrings + 1
        else:
            break
    if table.weights is not None:
        counts *= table.weights.unit
        scatters *= table.weights.unit
    return Statistics(densities.family, counts, means, scatters, log_likelihood, table.row_weight)


def likelihood_and_entropy(
    table: Table, densities: Densities, dtype: np.dtype
) -> tuple[float, float]:
    """Return one model's total log-likelihood, and the total entropy of its responsibilities."""
    sweep = _prepare(table, densities, dtype, SOFT, None)
    log_likelihood = float(_sum_over_rows(table, sweep)[0])
    if math.isfinite(log_likelihood):
        unit = 1.0 if table.weights is None else table.weights.unit
        return log_likelihood, float(sweep.totals[0, ENTROPY]) * unit
    table.require_finite()
    if sweep.dtype == FLOAT32:
        return likelihood_and_entropy(table, densities, FLOAT64)
    return -math.inf, 0.0


def evaluate(table: Table, densities: Densities, result: Result, dtype: np.dtype) -> np.ndarray:
    """Return one result for every row, under a single model."""
    assignment, field = _RESULTS[result]
    shape = (table.n_rows, densities.means.shape[1]) if field == "components" else table.n_rows
    out = np.empty(shape, np.intp if result == "labels" else dtype)
    sweep = _prepare(table, densities, dtype, assignment, None)
    for rows, matrix, _ in _waves(table, sweep):
        in_place = result == "labels" or sweep.dtype == dtype
        values = out[rows] if in_place else np.empty(out[rows].shape)
        sweep.run(matrix, None, no_outputs(sweep.dtype)._replace(**{field: values}))
        if not math.isfinite(sweep.totals[0, LOG_LIKELIHOOD]):
            if not np.isfinite(matrix).all():
                table.require_finite()
            values, in_place = _evaluate_far(table, matrix, densities, result), False
            sweep.totals[...] = 0
        if not in_place:
            with np.errstate(over="ignore"):
                out[rows] = values
    return out


def _evaluate_far(
    table: Table, matrix: np.ndarray, densities: Densities, result: Result
) -> np.ndarray:
    """Evaluate finite rows of which some are so far out that their distances overflow.

    Such a row is drawn in along its ray, where it keeps its responsibilities, and its distances
    are scaled back afterwards.
    """
    matrix = matrix.astype(float)
    reach = np.abs(densities.factors).max(axis=(0, 1, 3 if densities.family.diagonal else 2))
    exponents = (np.frexp(matrix)[1] + np.frexp(reach)[1]).max(axis=1)
    excess = np.maximum(exponents - 450, 0)  # squares of 2**450, and their sums, are finite
    drawn_in = table.with_rows(np.ldexp(matrix, -excess[:, None]), None)
    if drawn_in.dtype == table.dtype and not excess.any():
        raise ValueError("The model's parameters are not finite, or overflow float64.")
    values = evaluate(drawn_in, densities, result, FLOAT64)
    if result in ("labels", "probabilities"):
        return values
    with np.errstate(over="ignore"):
        return np.ldexp(values.T, 2 * excess).T
