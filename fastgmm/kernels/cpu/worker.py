"""The worker, which takes blocks of rows and runs the stages of a pass on each of their tiles."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import prange, types

from fastgmm.kernels.cpu.frame import Frame
from fastgmm.kernels.layout import (
    GAP,
    ROW_BATCH,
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
from fastgmm.kernels.simd.pointer import box, call, carve, pointer, take_ticket


@kernel(passed=True)
def worker_kernel(dtype: np.dtype) -> tuple[Callable[..., None], Any]:
    """Build the serial worker, which takes (block, model) tasks until none is left."""

    def work_on_blocks(
        rows: Rows, models: Packed, plan: Plan, out: Outputs, work: Workspace, worker: int
    ) -> None:
        width, height, pitch = plan.width, plan.height, plan.pitch
        row_pitch = plan.row_pitch if plan.sparse_rows else 0
        tile, free = carve(pointer(work.scratch) + worker * plan.scratch_size, width * pitch)
        centred, free = carve(free, width * pitch)
        weighted, free = carve(free, width * pitch)
        table, free = carve(free, height * pitch)
        weights, free = carve(free, pitch)
        scales, free = carve(free, pitch)
        per_row, free = carve(free, pitch)
        row_tile, free = carve(free, plan.tile_rows * row_pitch)
        row_centred, free = carve(free, ROW_BATCH * row_pitch)
        row_weighted, free = carve(free, ROW_BATCH * row_pitch)
        indices = pointer(work.indices) + (GAP + worker * plan.indices_size)
        (n_blocks, n_models, _), strip = work.sums.shape, STRIP * lanes(tile)

        while True:
            task = take_ticket(pointer(work.indices))
            if task >= n_blocks * n_models:
                return
            model, sums = task % n_models, pointer(work.sums) + task * plan.sums_size
            for i in range(plan.sums_used):
                sums[i] = 0.0
            begin, end = task // n_models * plan.block_rows, rows.n_rows
            if rows.bounds.size:
                bounds = pointer(rows.bounds) + 2 * model
                begin, end = begin + bounds[0], bounds[1]
            end = min(begin + plan.block_rows, end)
            origin, is_shifted = pointer(models.origins) + model * width, False
            for j in range(plan.n_features):
                is_shifted |= origin[j] != 0
            frame = Frame(
                rows,
                out,
                plan,
                origin,
                pointer(models.means) + model * height * width,
                pointer(models.centres) + model * height * width,
                pointer(models.factors) + model * models.factors.shape[1],
                pointer(models.coefficients) + model * 2 * height,
                pointer(models.by_component) + model * (models.by_component.size // n_models),
                tile,
                centred,
                weighted,
                row_tile,
                row_centred,
                row_weighted,
                table,
                weights,
                scales,
                per_row,
                free,
                indices,
                sums,
                pointer(models.shifts)[model],
                begin,
                is_shifted,
            )
            address = box(frame)
            for start in range(begin, end, plan.tile_rows):
                count = min(plan.tile_rows, end - start)
                for stage in range(work.stages.size):
                    call(pointer(work.stages)[stage], address, start, count, count + -count % strip)

    return work_on_blocks, (*sweep_types(dtype), types.intp)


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
