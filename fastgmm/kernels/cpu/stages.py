"""The stages of a pass: load, score, normalise, write and accumulate.

A stage takes the address of a `Frame`, and a tile of ``count`` rows from row ``start`` on, padded
to ``n``. Each is compiled and cached on its own, when a call first needs it, and `choose_stages`
lines them up for the worker. A new kind of component brings a stage or two, and leaves the rest.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from numba import types

from fastgmm.kernels.cpu import distances, missing
from fastgmm.kernels.cpu.frame import frame_reader
from fastgmm.kernels.cpu.moments import tile_moments
from fastgmm.kernels.cpu.responsibilities import choose_best, normalise, rescale
from fastgmm.kernels.cpu.tiles import load_tile, load_weights, subtract_origin, transpose
from fastgmm.kernels.cpu.wide_rows import wide_row_distances
from fastgmm.kernels.layout import DIAGONAL, DISTANCES, FULL, HARD, POOLED, SOFT, Plan
from fastgmm.kernels.runtime.compiler import kernel, native_address
from fastgmm.kernels.simd.pointer import pointer

Stage = tuple[Callable[[int, int, int, int], None], Any]
_SIGNATURE = (types.intp,) * 4


@kernel()
def load_stage(dtype: np.dtype) -> Stage:
    """Copy the rows and their weights into the tile, less the origin."""
    read = frame_reader(dtype)

    def load(frame: int, start: int, count: int, n: int) -> None:
        f = read(frame)
        load_weights(f.rows, start, count, n, f.weights)
        if not f.plan.wide_rows:  # those are read as they are scored
            load_tile(f.rows, start, count, f.tile, f.plan)
            if f.is_shifted or f.rows.weights.size or count < n:
                subtract_origin(f.tile, f.origin, f.weights, n, f.plan)

    return load, _SIGNATURE


@kernel()
def find_missing_stage(dtype: np.dtype, dense: bool) -> Stage:
    """List the missing values, and under ``dense`` matrices solve for their conditional means."""
    read = frame_reader(dtype)

    def find_missing(frame: int, start: int, count: int, n: int) -> None:
        f = read(frame)
        cells = missing.carve_missing(f.indices, f.spare, f.plan)
        missing.list_missing(f.tile, cells, n, f.plan)
        if dense:
            missing.solve_missing(f.tile, f.by_component, cells, f.plan)

    return find_missing, _SIGNATURE


@kernel()
def axis_aligned_stage(dtype: np.dtype, scaled: bool, masked: bool, whitened: bool) -> Stage:
    """Score by sums of squares, of the tile or of its ``whitened`` copy."""
    read, score = frame_reader(dtype), distances.axis_aligned(scaled, masked)

    def score_axis_aligned(frame: int, start: int, count: int, n: int) -> None:
        f = read(frame)
        tile = f.weighted if whitened else f.tile
        terms = f.by_component + 2 * f.plan.width * f.plan.breadth
        score(tile, f.means, f.factors, terms, f.gains, f.table, n, f.plan)

    return score_axis_aligned, _SIGNATURE


@kernel()
def wide_rows_stage(dtype: np.dtype) -> Stage:
    """Score wide rows under a few diagonal components, without transposing them."""
    read = frame_reader(dtype)

    def score_wide_rows(frame: int, start: int, count: int, n: int) -> None:
        wide_row_distances(read(frame), start, count, n)

    return score_wide_rows, _SIGNATURE


@kernel()
def triangular_stage(dtype: np.dtype, shared: bool, fills: bool) -> Stage:
    """Score under a Cholesky factor each, or whiten the tile by one that is ``shared``.

    With ``fills``, each component sees the tile with its own conditional means in it.
    """
    read, score = frame_reader(dtype), distances.triangular(shared)

    def score_triangular(frame: int, start: int, count: int, n: int) -> None:
        f = read(frame)
        plan, out = f.plan, f.weighted if shared else f.table
        k_stop = 1 if shared else plan.n_components
        step = 1 if fills else k_stop
        if fills:
            cells = missing.carve_missing(f.indices, f.spare, plan)
        for k in range(0, k_stop, step):
            if fills:
                missing.fill_missing(f.tile, cells, k, plan)
            score(f.tile, f.means, f.factors, f.gains, out, f.centred, (k, k + step), n, plan)
            if fills and plan.assignment != DISTANCES:
                missing.correct_densities(f.table, cells, k, plan)

    return score_triangular, _SIGNATURE


@kernel()
def label_stage(dtype: np.dtype) -> Stage:
    """Find each row's best component."""
    read = frame_reader(dtype)

    def label(frame: int, start: int, count: int, n: int) -> None:
        f = read(frame)
        for t in range(n if f.plan.unscored else 0):
            f.table[t] = 0
        choose_best(f.table, f.weights, f.per_row, f.sums, n, f.plan)
        for t in range(count if f.out.labels.size else 0):
            pointer(f.out.labels)[start + t] = f.per_row[t]

    return label, _SIGNATURE


@kernel()
def normalise_stage(dtype: np.dtype) -> Stage:
    """Turn the table into responsibilities, and write what is wanted of each row as a whole."""
    read = frame_reader(dtype)
    # Probabilities are kept down to underflow. Moments stop sooner, since products that are
    # subnormal are a hundred times slower on some CPUs.
    underflow = float(np.log(np.finfo(dtype).tiny)) + 0.5
    moment_cutoff = 0.64 * underflow

    def normalise_rows(frame: int, start: int, count: int, n: int) -> None:
        f = read(frame)
        cutoff = moment_cutoff if f.plan.moments else underflow
        normalise(f.table, f.weights, f.per_row, f.scales, f.sums, cutoff, n, f.plan)
        for t in range(count if f.out.confidences.size else 0):
            pointer(f.out.confidences)[start + t] = f.scales[t]  # since the best term is now 1
        for t in range(count if f.out.log_densities.size else 0):
            pointer(f.out.log_densities)[start + t] = f.per_row[t] + f.shift

    return normalise_rows, _SIGNATURE


@kernel()
def write_table_stage(dtype: np.dtype) -> Stage:
    """Leave responsibilities or distances in the table, and write them if they are wanted."""
    read = frame_reader(dtype)

    def write_table(frame: int, start: int, count: int, n: int) -> None:
        f = read(frame)
        k, pitch = f.plan.n_components, f.plan.pitch
        for component in range(k if f.plan.assignment == SOFT else 0):
            rescale(f.table + component * pitch, f.scales, n)
        if f.out.components.size:
            target = pointer(f.out.components) + start * k
            transpose(f.table, pitch, np.intp(1), k, count, target, k)

    return write_table, _SIGNATURE


@kernel()
def impute_stage(dtype: np.dtype, dense: bool) -> Stage:
    """Write each missing value's mean and variance under the whole mixture."""
    read, impute_row = frame_reader(dtype), missing.imputation(not dense)

    def impute(frame: int, start: int, count: int, n: int) -> None:
        f = read(frame)
        cells = missing.carve_missing(f.indices, f.spare, f.plan)
        for i in range(cells.count[0]):
            if cells.rows[i] < count:
                at = (start + cells.rows[i]) * f.plan.n_features
                means, variances = pointer(f.out.imputed) + at, pointer(f.out.variances) + at
                impute_row(f.table, f.by_component, f.origin, cells, i, means, variances, f.plan)

    return impute, _SIGNATURE


@kernel()
def accumulate_stage(dtype: np.dtype, scatter: int, has_missing: bool) -> Stage:
    """Add the tile's counts and moments to the block's sums."""
    read, moments = frame_reader(dtype), tile_moments(scatter, has_missing)
    fills, epsilon = has_missing and scatter == FULL, float(np.finfo(dtype).eps)

    def accumulate(frame: int, start: int, count: int, n: int) -> None:
        f = read(frame)
        plan, negligible = f.plan, epsilon / (start + count - f.first_row)
        step = 1 if fills else plan.n_components
        if fills:
            cells = missing.carve_missing(f.indices, f.spare, plan)
        for k in range(0, plan.n_components, step):
            if fills:
                missing.fill_missing(f.tile, cells, k, plan)
            moments(f, negligible, k, k + step, n)
        if fills and plan.assignment == SOFT:
            sums = f.sums + plan.missing_sums
            missing.add_conditional_covariances(f.table, f.by_component, cells, sums, plan)

    return accumulate, _SIGNATURE


def _scoring(dtype: np.dtype, plan: Plan) -> list[Any]:
    has_missing = bool(plan.missing)
    if plan.wide_rows:
        return [wide_rows_stage(dtype)]
    if plan.unscored:
        return []
    if plan.scatter == DIAGONAL:
        return [axis_aligned_stage(dtype, not plan.isotropic, has_missing, False)]
    if plan.scatter == POOLED:
        return [triangular_stage(dtype, True, False), axis_aligned_stage(dtype, False, False, True)]
    return [triangular_stage(dtype, False, has_missing)]


@lru_cache(maxsize=256)
def choose_stages(
    dtype: np.dtype, plan: Plan, labels: bool, components: bool, imputed: bool
) -> np.ndarray:
    """Return the addresses of the stages that a plan and the wanted outputs call for, in order."""
    dense, stages = plan.scatter != DIAGONAL, [load_stage(dtype)]
    imputed = imputed and bool(plan.missing)  # complete rows have no list of gaps to go by
    if plan.missing and (dense or imputed):
        stages.append(find_missing_stage(dtype, dense))
    stages += _scoring(dtype, plan)
    if labels or plan.assignment in (HARD, DISTANCES):  # it also brings NaN to the totals
        stages.append(label_stage(dtype))
    if plan.assignment == SOFT:
        stages.append(normalise_stage(dtype))
    if components or imputed:
        stages.append(write_table_stage(dtype))
    if imputed:
        stages.append(impute_stage(dtype, dense))
    if plan.moments:
        stages.append(accumulate_stage(dtype, plan.scatter, bool(plan.missing)))
    return np.array([native_address(stage) for stage in stages], np.intp)
