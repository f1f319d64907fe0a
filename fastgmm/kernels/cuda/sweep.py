"""The kernels: the fused pass over rows, the sum of its workers' results, and picking rows.

Each factory returns a function and the types of its arguments.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import from_dtype, types

from fastgmm.kernels.cuda import distances, moments
from fastgmm.kernels.cuda.instructions import Pointer, gpu, warp_total
from fastgmm.kernels.cuda.layout import (
    STRIP,
    THREADS,
    WARP,
    WARPS,
    Models,
    Results,
    Rows,
    Tiling,
    Variant,
)
from fastgmm.kernels.cuda.responsibilities import normaliser
from fastgmm.kernels.cuda.tiles import read_cell, tile_loader
from fastgmm.kernels.layout import ENTROPY, HARD, LOG_LIKELIHOOD, POOLED

Kernel = tuple[Callable[..., None], tuple[Any, ...]]

_DOUBLES, _INTEGERS = types.CPointer(types.float64), types.CPointer(types.int64)
_ROWS = types.NamedTuple(
    [types.CPointer(types.float32), _DOUBLES, _DOUBLES, *[types.int64] * 3], Rows
)


def sweep(variant: Variant) -> Kernel:
    """Build the pass. Each block of threads takes a run of rows under one model, tile by tile."""
    real, shared, by_row = variant.dtype.type, variant.shared, variant.by_row
    pooled = variant.scatter == POOLED
    load_tile, normalise = tile_loader(variant), normaliser(variant.dtype)
    thread_distances = distances.thread_distances(variant)
    warp_distances = distances.warp_distances(variant)
    quad_moments, warp_moments = moments.quad_moments(variant), moments.warp_moments(variant)
    choose_rows = moments.row_chooser(variant.dtype)
    write_residuals = moments.residual_writer(variant)

    def sweep(
        rows: Rows, models: Models, out: Results, scratch: Pointer, sums: Pointer, tiling: Tiling
    ) -> None:
        thread, block = gpu.thread_index(), gpu.block_index()
        b, width, height = gpu.divide(block, tiling.workers), tiling.width, tiling.height
        model = Models(
            models.origins + b * width,
            models.means + b * height * width,
            models.centres + b * height * width,
            models.factors + b * (1 if pooled else height) * tiling.factor_size,
            models.coefficients + b * 2 * height,
            models.shifts + b,
        )
        tile = gpu.shared_memory(scratch) if shared else scratch + block * tiling.scratch_size
        spare = tile + tiling.tile_size  # a pooled scatter's whitened rows, and then its residuals
        table = spare + pooled * tiling.tile_size
        lists = gpu.as_indices(table + height * tiling.table_pitch)
        sums = sums + block * tiling.copies * tiling.sums_size
        for i in range(thread, tiling.copies * tiling.sums_size, THREADS):
            sums[i] = 0.0
        # A single normal's moments need no distances.
        is_lone = tiling.n_components == 1 and tiling.moments and tiling.assignment == HARD
        likelihood = entropy = np.float64(0)
        begin = (block - b * tiling.workers) * tiling.worker_rows
        end = min(begin + tiling.worker_rows, rows.n_rows)

        for start in gpu.span(begin, end, tiling.tile_rows):
            count = min(tiling.tile_rows, end - start)
            n = count + -count % STRIP
            load_tile(rows, start, count, n, model.origins, tile, tiling)
            gpu.barrier()
            if not is_lone:
                if pooled or by_row:
                    warp_distances(tile, model, spare, n, tiling)
                if pooled:
                    gpu.barrier()
                if not by_row:
                    thread_distances(spare if pooled else tile, model, table, n, tiling)
                gpu.barrier()

            for t in gpu.span(thread, n, THREADS):
                for k in gpu.span(0, tiling.n_components if t >= count or is_lone else 0, 1):
                    table[k * tiling.table_pitch + t] = 0
                if t < count:
                    row = start + t
                    weight = real(rows.weights[row]) if gpu.present(rows.weights) else real(1)
                    found = normalise(table + t, weight, model.shifts[0], out, row, tiling)
                    likelihood, entropy = likelihood + found[0], entropy + found[1]
            gpu.barrier()

            if tiling.moments:
                if by_row:
                    choose_rows(table, lists, sums, start + count - begin, n, tiling)
                else:
                    quad_moments(tile, table, model.centres, sums, n, tiling)
                if pooled:
                    write_residuals(tile, table, model.centres, spare, n, tiling)
                if pooled or by_row:
                    gpu.barrier()
                    warp_moments(tile, spare, lists, model.centres, sums, n, tiling)
                gpu.barrier()

        likelihood, entropy = warp_total(likelihood), warp_total(entropy)
        for warp in gpu.span(0, WARPS, 1):
            if thread == warp * WARP:
                sums[LOG_LIKELIHOOD] += likelihood
                sums[ENTROPY] += entropy
            gpu.barrier()

    reals = types.CPointer(from_dtype(variant.dtype))
    return sweep, (
        _ROWS,
        types.NamedTuple([*[reals] * 5, _DOUBLES], Models),
        types.NamedTuple([_INTEGERS, *[reals] * 3], Results),
        reals,
        _DOUBLES,
        types.NamedUniTuple(types.int64, len(Tiling._fields), Tiling),
    )


def fold() -> Kernel:
    """Build the function that sums (B, copies, size) values over ``run`` copies at a time."""

    def fold(sums: Pointer, out: Pointer, n_models: int, copies: int, run: int, size: int) -> None:
        at, runs = gpu.block_index() * THREADS + gpu.thread_index(), (copies + run - 1) // run
        if at < n_models * runs * size:
            model, first = at // size // runs, at // size % runs * run
            values, total = sums + (model * copies * size + at % size), 0.0
            for copy in gpu.span(first, min(first + run, copies), 1):
                total += values[copy * size]
            out[at] = total

    return fold, (_DOUBLES, _DOUBLES, *[types.int64] * 4)


def gather() -> Kernel:
    """Build the function that copies the rows at ``count`` positions, in float64."""

    def gather(rows: Rows, positions: Pointer, out: Pointer, count: int, d: int) -> None:
        at = gpu.block_index() * THREADS + gpu.thread_index()
        if at < count * d:
            place = positions[at // d] * rows.row_stride + at % d * rows.column_stride
            out[at] = read_cell(rows, place)

    return gather, (_ROWS, _INTEGERS, _DOUBLES, types.int64, types.int64)
