"""The fused pass over rows: distances, responsibilities and moments, one tile at a time.

Fitting and prediction run this same kernel, with different switches in the plan.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import prange, types

from fastgmm.kernels.cpu.distances import (
    diagonal_distances,
    euclidean_distances,
    full_distances,
    observed_distances,
    whiten,
)
from fastgmm.kernels.cpu.missing import (
    add_conditional_covariances,
    carve_gaps,
    correct_densities,
    fill_gaps,
    imputation,
    list_gaps,
    solve_gaps,
)
from fastgmm.kernels.cpu.moments import Buffers, tile_moments
from fastgmm.kernels.cpu.responsibilities import choose_best, normalise
from fastgmm.kernels.cpu.results import write_results
from fastgmm.kernels.cpu.tiles import load_tile, subtract_origin
from fastgmm.kernels.cpu.wide_rows import wide_row_distances
from fastgmm.kernels.layout import (
    DIAGONAL,
    DISTANCES,
    FULL,
    GAP,
    HARD,
    POOLED,
    ROW_BATCH,
    SOFT,
    Outputs,
    Packed,
    Plan,
    Rows,
    Workspace,
    sweep_types,
)
from fastgmm.kernels.runtime.compiler import array_type, kernel
from fastgmm.kernels.simd.blocks import lanes
from fastgmm.kernels.simd.host import STRIP
from fastgmm.kernels.simd.pointer import carve, pointer, take_ticket


@kernel(passed=True)
def sweep_kernel(dtype: np.dtype, scatter: int, gaps: bool) -> tuple[Callable[..., None], Any]:
    """Build the serial worker, which takes (block, model) tasks until none is left.

    The build for ``gaps`` takes a diagonal or a full scatter.
    """
    diagonal, full, pooled = scatter == DIAGONAL, scatter == FULL, scatter == POOLED
    moments, impute, fills = tile_moments(scatter, gaps), imputation(diagonal), gaps and full
    may_be_wide = diagonal and not gaps
    epsilon = float(np.finfo(dtype).eps)
    # Probabilities are kept down to underflow. Moments stop sooner, since products that are
    # subnormal are a hundred times slower on some CPUs.
    underflow = float(np.log(np.finfo(dtype).tiny)) + 0.5
    moment_cutoff = 0.64 * underflow

    def sweep(
        rows: Rows, models: Packed, plan: Plan, out: Outputs, work: Workspace, worker: int
    ) -> None:
        d, n_components, width, pitch = plan.n_features, plan.n_components, plan.width, plan.pitch
        row_pitch = plan.row_pitch if plan.sparse_rows else 0
        tile, free = carve(pointer(work.scratch) + worker * plan.scratch_size, width * pitch)
        centred, free = carve(free, width * pitch)
        weighted, free = carve(free, width * pitch)
        table, free = carve(free, plan.height * pitch)
        weights, free = carve(free, pitch)
        scales, free = carve(free, pitch)
        per_row, free = carve(free, pitch)
        row_tile, free = carve(free, plan.tile_rows * row_pitch)
        row_centred, free = carve(free, ROW_BATCH * row_pitch)
        row_weighted, free = carve(free, ROW_BATCH * row_pitch)
        by_column, by_row = (
            Buffers(tile, centred, weighted),
            Buffers(row_tile, row_centred, row_weighted),
        )
        chosen = pointer(work.indices) + (GAP + worker * plan.indices_size)
        if gaps:
            holes = carve_gaps(chosen + (plan.tile_rows + n_components), free, plan)
        every = (np.intp(0), n_components)
        n_blocks, n_models, _ = work.sums.shape
        strip = STRIP * lanes(tile)

        while True:
            task = take_ticket(pointer(work.indices))
            if task >= n_blocks * n_models:
                return
            model = task % n_models
            sums = pointer(work.sums) + task * plan.sums_size
            for i in range(plan.sums_used):
                sums[i] = 0.0
            origin = pointer(models.origins) + model * width
            means = pointer(models.means) + model * plan.height * width
            centres = pointer(models.centres) + model * plan.height * width
            factors = pointer(models.factors) + model * models.factors.shape[1]
            gains = pointer(models.coefficients) + model * 2 * plan.height
            by_component = pointer(models.by_component)
            by_component = by_component + model * (models.by_component.size // n_models)
            begin, end = task // n_models * plan.block_rows, rows.n_rows
            if rows.bounds.size:
                bounds = pointer(rows.bounds) + 2 * model
                begin, end = begin + bounds[0], bounds[1]
            end, is_shifted = min(begin + plan.block_rows, end), False
            for j in range(d):
                is_shifted |= origin[j] != 0

            for start in range(begin, end, plan.tile_rows):
                count = min(plan.tile_rows, end - start)
                n = count + -count % strip  # the padding has no weight
                for t in range(count):
                    weights[t] = pointer(rows.weights)[start + t] if rows.weights.size else 1.0
                for t in range(count, n):
                    weights[t] = 0.0
                if not plan.wide_rows:
                    load_tile(rows, start, count, tile, plan)
                    if is_shifted or rows.weights.size or count < n:
                        subtract_origin(tile, origin, weights, n, plan)
                n_holed = 0
                if gaps and (fills or out.imputed.size):
                    n_holed = list_gaps(tile, holes, n, plan)
                if fills:
                    solve_gaps(tile, by_component, holes, n_holed, plan)

                if may_be_wide and plan.wide_rows:
                    wide_row_distances(
                        rows,
                        start,
                        count,
                        n,
                        origin,
                        means,
                        factors,
                        gains,
                        weights,
                        row_tile,
                        table,
                        plan,
                    )
                elif n_components == 1 and plan.moments and plan.assignment == HARD:
                    for t in range(n):  # a single normal's moments need no distances
                        table[t] = 0
                elif fills:
                    for k in range(n_components):
                        fill_gaps(tile, holes, n_holed, k, plan)
                        full_distances(
                            tile, means, factors, gains, table, centred, (k, k + 1), n, plan
                        )
                        if plan.assignment != DISTANCES:
                            correct_densities(table, holes, n_holed, k, plan)
                elif gaps:
                    terms = by_component + 2 * width * plan.breadth
                    observed_distances(tile, means, factors, terms, gains, table, n, plan)
                elif diagonal:
                    if plan.isotropic:
                        euclidean_distances(tile, means, factors, factors, gains, table, n, plan)
                    else:
                        diagonal_distances(tile, means, factors, factors, gains, table, n, plan)
                elif full:
                    full_distances(tile, means, factors, gains, table, centred, every, n, plan)
                elif pooled:
                    one = (np.intp(0), np.intp(1))
                    whiten(tile, means, factors, gains, weighted, centred, one, n, plan)
                    euclidean_distances(weighted, means, factors, factors, gains, table, n, plan)

                if plan.assignment != SOFT or out.labels.size:
                    choose_best(table, weights, per_row, sums, n, plan)
                    for t in range(count if out.labels.size else 0):
                        pointer(out.labels)[start + t] = per_row[t]
                if plan.assignment == SOFT:
                    cutoff = moment_cutoff if plan.moments else underflow
                    normalise(table, weights, per_row, scales, sums, cutoff, n, plan)

                shift = pointer(models.shifts)[model]
                write_results(out, start, count, n, table, per_row, scales, shift, plan)
                if gaps:
                    for i in range(n_holed if out.imputed.size else 0):
                        if holes.rows[i] < count:
                            at = (start + holes.rows[i]) * d
                            values, spreads = pointer(out.imputed) + at, pointer(out.variances) + at
                            impute(table, by_component, origin, holes, i, values, spreads, plan)

                factor = scales if plan.assignment == SOFT else weights
                share = epsilon / (start + count - begin)
                # With gaps to fill, each component sees a tile of its own.
                for k in range(plan.moments * (n_components if fills else 1)):
                    if fills:
                        fill_gaps(tile, holes, n_holed, k, plan)
                    some = (k, k + 1) if fills else every
                    moments(
                        by_column,
                        by_row,
                        table,
                        factor,
                        centres,
                        by_component,
                        chosen,
                        sums,
                        share,
                        some,
                        n,
                        plan,
                    )
                if fills and plan.moments and plan.assignment == SOFT:
                    extra = sums + plan.gap_sums
                    add_conditional_covariances(table, by_component, holes, n_holed, extra, plan)

    return sweep, (*sweep_types(dtype), types.intp)


@kernel(parallel=True)
def parallel_driver(dtype: np.dtype) -> tuple[Callable[..., None], Any]:
    """Build the driver that runs one worker on each of Numba's threads.

    The worker is an argument, so the serial and the parallel path run the very same machine code,
    and it is not compiled a second time.
    """

    def parallel_sweep(
        sweep: Any,
        rows: Rows,
        models: Packed,
        plan: Plan,
        out: Outputs,
        work: Workspace,
        workers: int,
    ) -> None:
        for worker in prange(workers):
            sweep(rows, models, plan, out, work, np.intp(worker))

    arguments = (*sweep_types(dtype), types.intp)
    return parallel_sweep, (types.FunctionType(types.void(*arguments)), *arguments)


@kernel()
def fold_kernel() -> tuple[Callable[..., None], Any]:
    """Build the function that adds each block's sums to the totals, strictly in block order."""

    def fold(sums: np.ndarray, totals: np.ndarray, used: int) -> None:
        n_blocks, n_models, size = sums.shape
        for task in range(n_blocks * n_models):
            total = pointer(totals) + task % n_models * size
            for i in range(used):
                total[i] += pointer(sums)[task * size + i]

    return fold, (array_type(float, 3), array_type(float, 2, readonly=False), types.intp)
