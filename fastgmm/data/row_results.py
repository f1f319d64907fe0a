"""Results for each row of a table, under a single model."""

import math
from typing import Literal

import numpy as np

from fastgmm.data.readers import FLOAT64
from fastgmm.data.sweeps import begin_sweep, waves
from fastgmm.data.table import Table
from fastgmm.kernels.layout import DISTANCES, HARD, LOG_LIKELIHOOD, SOFT
from fastgmm.kernels.runner import no_outputs
from fastgmm.model.mixture import Densities

Result = Literal["labels", "confidences", "log_densities", "probabilities", "distances"]
_FIELDS = {"probabilities": "components", "distances": "components"}  # of `Outputs`, where named so
_ASSIGNMENTS: dict[tuple[Result, ...], int] = {("labels",): HARD, ("distances",): DISTANCES}


def evaluate_all(
    results: tuple[Result, ...], densities: Densities, dtype: np.dtype, table: Table
) -> list[np.ndarray]:
    """Return several results from one pass. Distances can only be had alone."""
    n, k, dtype = table.n_rows, densities.means.shape[1], np.promote_types(dtype, table.dtype)
    arrays = [
        np.empty((n, k) if result in _FIELDS else n, np.intp if result == "labels" else dtype)
        for result in results
    ]
    if not n:
        return arrays
    sweep = begin_sweep(table, densities, dtype, _ASSIGNMENTS.get(results, SOFT), None)
    fields, nothing = [_FIELDS.get(result, result) for result in results], no_outputs(sweep.dtype)
    for rows, matrix, _ in waves(table, sweep):
        targets = values = [array[rows] for array in arrays]
        if sweep.dtype != dtype:
            values = [np.empty(t.shape) if t.dtype == dtype else t for t in targets]
        sweep.run(matrix, None, nothing._replace(**dict(zip(fields, values, strict=True))))
        if not math.isfinite(sweep.totals[0, LOG_LIKELIHOOD]):
            if not np.isfinite(matrix).all():
                table.require_finite()
            values = _evaluate_far(results, densities, table, matrix)
            sweep.totals[...] = 0
        if values is not targets:
            with np.errstate(over="ignore"):
                for target, value in zip(targets, values, strict=True):
                    target[...] = value
    return arrays


def evaluate(result: Result, densities: Densities, dtype: np.dtype, table: Table) -> np.ndarray:
    """Return one result for every row."""
    return evaluate_all((result,), densities, dtype, table)[0]


def evaluate_single(result: Result, densities: Densities, table: Table) -> np.ndarray:
    """Return one value for every row, in the table's precision, under a lone component."""
    return evaluate(result, densities, table.dtype, table).reshape(-1)


def annotation_columns(
    names: dict[Result, str], densities: Densities, dtype: np.dtype, table: Table
) -> dict[str, np.ndarray]:
    """Return results as named columns."""
    values = evaluate_all(tuple(names), densities, dtype, table)
    return dict(zip(names.values(), values, strict=True))


def _evaluate_far(
    results: tuple[Result, ...], densities: Densities, table: Table, matrix: np.ndarray
) -> list[np.ndarray]:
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
    found = zip(results, evaluate_all(results, densities, FLOAT64, drawn_in), strict=True)
    with np.errstate(over="ignore"):
        return [
            np.ldexp(values.T, 2 * excess).T if result in ("log_densities", "distances") else values
            for result, values in found
        ]
