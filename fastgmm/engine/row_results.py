"""Results for each row of a table, under a single model."""

import math
from typing import Literal

import numpy as np

from fastgmm.data.groups import Groups
from fastgmm.data.readers import FLOAT64
from fastgmm.data.source import Task
from fastgmm.data.table import Table
from fastgmm.engine.devices import Device
from fastgmm.kernels.cpu.runner import ThreadedSweep, no_outputs
from fastgmm.kernels.layout import DISTANCES, HARD, LOG_LIKELIHOOD, SOFT, Outputs
from fastgmm.models.densities import Densities

Result = Literal[
    "labels", "confidences", "log_densities", "probabilities", "distances", "imputed", "variances"
]
_PER_COMPONENT, _PER_FEATURE = ("probabilities", "distances"), ("imputed", "variances")
_PLACES = {name: place for place, name in enumerate(Outputs._fields)}
_PLACES |= dict.fromkeys(_PER_COMPONENT, _PLACES["components"])
_POWERS = {"log_densities": 2, "distances": 2, "imputed": 1}  # of a far row's distance
_ASSIGNMENTS: dict[tuple[Result, ...], int] = {("labels",): HARD, ("distances",): DISTANCES}


def _outputs(results: tuple[Result, ...], arrays: list[np.ndarray], wanted: list) -> Outputs:
    for result, array in zip(results, arrays, strict=True):
        wanted[_PLACES[result]] = array
    return Outputs._make(wanted)


def evaluate(
    device: Device, results: tuple[Result, ...], densities: Densities, dtype: np.dtype, table: Table
) -> list[np.ndarray]:
    """Return several results from one pass.

    Distances can only be had alone, and imputed values only with their variances.
    """
    n, (_, k, d), dtype = table.n_rows, densities.means.shape, np.promote_types(dtype, table.dtype)
    arrays = []
    for result in results:
        shape = (n, k) if result in _PER_COMPONENT else (n, d) if result in _PER_FEATURE else n
        arrays.append(np.empty(shape, np.intp if result == "labels" else dtype))
    if not n:
        return arrays
    sweep = device.begin(table, densities, dtype, _ASSIGNMENTS.get(results, SOFT))
    wanted, is_direct = list(no_outputs(sweep.dtype)), sweep.dtype == dtype
    if isinstance(table, Groups):  # each has its own model, and rows that a fit has checked
        assert isinstance(sweep, ThreadedSweep)
        arrays = [np.empty(a.shape, sweep.dtype) if a.dtype == dtype else a for a in arrays]
        sweep.run_apart(*table.operands(sweep.dtype), _outputs(results, arrays, wanted))
        return arrays
    for rows, matrix, _ in device.waves(table, sweep):
        targets = values = arrays if len(matrix) == n else [array[rows] for array in arrays]
        if not is_direct:
            values = [np.empty(t.shape) if t.dtype == dtype else t for t in targets]
        outputs = _outputs(results, values, wanted)
        if outputs.imputed.size:
            outputs.imputed[...], outputs.variances[...] = matrix, 0
        sweep.run(matrix, None, outputs)
        if not math.isfinite(sweep.totals[0, LOG_LIKELIHOOD]):
            _evaluate_again(device, results, densities, table, rows, values := targets)
            sweep.totals[...] = 0
        if values is not targets:
            _assign(targets, values)
    return arrays


def evaluate_one(
    device: Device, result: Result, densities: Densities, dtype: np.dtype, table: Table
) -> np.ndarray:
    """Return one result for every row."""
    return evaluate(device, (result,), densities, dtype, table)[0]


def one_of(task: Task, which: int, table: Table) -> np.ndarray:
    """Return one of the results of a task that gives several."""
    return task(table)[which]


def first_column(task: Task, table: Table) -> np.ndarray:
    """Return a task's result for a lone component, (N,)."""
    return task(table)[0][:, 0]


def annotation_columns(
    task: Task, names: list[str], observed: str | None, table: Table
) -> dict[str, np.ndarray]:
    """Return results as named columns, and if it has a name, the count of ``observed`` values."""
    columns = dict(zip(names, task(table), strict=True))
    if observed is not None:
        columns[observed] = np.empty(table.n_rows, np.intp)
        for start, stop in table.chunks():
            missing = np.isnan(table.read(start, stop, table.dtype))
            columns[observed][start:stop] = table.n_features - missing.sum(axis=1)
    return columns


def _assign(targets: list[np.ndarray], values: list[np.ndarray]) -> None:
    with np.errstate(over="ignore"):
        for target, value in zip(targets, values, strict=True):
            target[...] = value


def _evaluate_again(
    device: Device,
    results: tuple[Result, ...],
    densities: Densities,
    table: Table,
    rows: slice,
    out: list[np.ndarray],
) -> None:
    """Mend a wave that has a row which is far out, or name its bad value, in bounded memory."""
    step = table.chunk_rows
    for start in range(rows.start, rows.stop, step):
        matrix = table.read(start, min(start + step, rows.stop), table.dtype)
        if table.faults(matrix).any():
            table.require_finite()
        if len(matrix) == len(out[0]):
            values = _evaluate_far(device, results, densities, table, matrix)
        else:
            values = evaluate(device, results, densities, FLOAT64, table.with_rows(matrix))
        _assign([array[start - rows.start :][:step] for array in out], values)


def _evaluate_far(
    device: Device,
    results: tuple[Result, ...],
    densities: Densities,
    table: Table,
    matrix: np.ndarray,
) -> list[np.ndarray]:
    """Evaluate finite rows of which some are so far out that their distances overflow.

    Such a row is drawn in along its ray, where it keeps its responsibilities, and its distances
    are scaled back afterwards.
    """
    matrix = matrix.astype(float)
    reach = densities.reach()
    exponents = (np.frexp(np.nan_to_num(matrix))[1] + np.frexp(reach)[1]).max(axis=1)
    excess = np.maximum(exponents - 450, 0)  # squares of 2**450, and their sums, are finite
    drawn_in = table.with_rows(np.ldexp(matrix, -excess[:, None]))
    if drawn_in.dtype == table.dtype and not excess.any():
        raise ValueError("The model's parameters are not finite, or overflow float64.")
    found = zip(results, evaluate(device, results, densities, FLOAT64, drawn_in), strict=True)
    with np.errstate(over="ignore"):
        return [np.ldexp(v.T, _POWERS[r] * excess).T if r in _POWERS else v for r, v in found]
