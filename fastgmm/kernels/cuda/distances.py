"""Mahalanobis distances from a tile's rows to every component, by a whole block of threads.

Each writes ``table[k, t] = offset[k] + gain[k] * distance**2`` for ``n`` rows, a whole number of
strips. The mean is subtracted before anything is multiplied, as it is on the CPU.
"""

from collections.abc import Callable

from fastgmm.kernels.cuda.instructions import Pointer, gpu, quad_totals
from fastgmm.kernels.cuda.layout import (
    QUAD,
    SIDE,
    STRIP,
    STRIP_ROWS,
    WARP,
    WARPS,
    Models,
    Tiling,
    Variant,
)
from fastgmm.kernels.cuda.tiles import cell_finder
from fastgmm.kernels.layout import DIAGONAL, FULL, POOLED

_BLOCK = SIDE * SIDE


def thread_distances(variant: Variant) -> Callable[..., None]:
    """Return the form in which a thread takes a few rows and four components.

    It serves a diagonal scatter, whitened rows, and a full scatter that one vector spans.
    """
    cell, vector, full = cell_finder(variant), variant.vector, variant.scatter == FULL
    scaled = variant.scatter == DIAGONAL and not variant.isotropic
    n_values, n_sums = STRIP_ROWS * vector, STRIP_ROWS * QUAD

    @gpu.device
    def add_squares(squares: Pointer, x: Pointer, means: Pointer, factor: Pointer) -> None:
        mean = gpu.load_constant(means, vector)
        if scaled:
            scale = gpu.load_constant(factor, vector)
        for i in range(vector):
            if full:
                line = gpu.load_constant(factor + i * vector, vector)
            for row in range(STRIP_ROWS):
                y = x[row * vector + i] - mean[i]
                if scaled:
                    y *= scale[i]
                if full:
                    y *= line[i]
                    for j in range(vector):
                        if j < i:
                            y += line[j] * (x[row * vector + j] - mean[j])
                squares[row] += y * y

    @gpu.device
    def distances(tile: Pointer, model: Models, table: Pointer, n: int, tiling: Tiling) -> None:
        thread, strips = gpu.thread_index(), n // STRIP
        for task in gpu.span(gpu.warp_index(), strips * (tiling.height // QUAD), WARPS):
            group = gpu.divide(task, strips)
            t, first = (task - group * strips) * STRIP + thread % WARP, group * QUAD
            squares = gpu.zeros(tile, n_sums)
            for j in gpu.span(0, 1 if full else tiling.n_features, vector):
                x = gpu.zeros(tile, n_values)
                for row in range(STRIP_ROWS):
                    values = gpu.load(tile + cell(t + row * WARP, j, tiling), vector)
                    for i in range(vector):
                        x[row * vector + i] = values[i]
                for c in range(QUAD):
                    mean = model.means + ((first + c) * tiling.width + j)
                    factor = model.factors + ((first + c) * tiling.factor_size + j)
                    add_squares(squares + c * STRIP_ROWS, x, mean, factor)
            gains = gpu.load_constant(model.coefficients + first, QUAD)
            offsets = gpu.load_constant(model.coefficients + (tiling.height + first), QUAD)
            for c in range(QUAD):
                for row in range(STRIP_ROWS):
                    term = offsets[c] + gains[c] * squares[c * STRIP_ROWS + row]
                    table[(first + c) * tiling.table_pitch + t + row * WARP] = term

    return distances


def warp_distances(variant: Variant) -> Callable[..., None]:
    """Return the form in which a warp takes ``factor (x - mean)`` of 32 rows on the tensor cores.

    For a pooled scatter it writes the tile of ``factor x``, and no distances.
    """
    cell, panel, pooled = cell_finder(variant), variant.panel, variant.scatter == POOLED
    n_sums, spans_all = 8 * panel, panel <= 2

    @gpu.device
    def add_columns(
        y: Pointer, x: Pointer, mean: Pointer, factor: Pointer, first: int, tiling: Tiling
    ) -> None:
        """Add SIDE features' part of the panel's blocks of coordinates, from ``first`` on."""
        z = gpu.zeros(x, 8)
        for row in range(4):
            pair = gpu.load(x + cell(8 * row, 0, tiling), 2)
            z[2 * row], z[2 * row + 1] = pair[0], pair[1]
        if not pooled:
            centre = gpu.load_constant(mean, 2)
            for i in range(8):
                z[i] -= centre[i & 1]
        for block in range(panel):
            if block >= first:
                column = gpu.load_constant(factor + (block - first) * _BLOCK, 2)
                gpu.multiply_add(y + 8 * block, z, column)
                gpu.multiply_add(y + (8 * block + 4), z + 4, column)

    @gpu.device
    def strip(tile: Pointer, model: Models, out: Pointer, t: int, k: int, tiling: Tiling) -> None:
        lane = gpu.thread_index() % WARP
        t, own = t + lane // QUAD, lane % QUAD * 2
        x, mean = tile + cell(t, own, tiling), model.means + (k * tiling.width + own)
        factor = model.factors + (k * tiling.factor_size + 2 * lane)
        blocks = panel if spans_all else (tiling.n_features + SIDE - 1) // SIDE
        squares = gpu.zeros(tile, 4)
        # The panel that is not full comes first, where it costs least.
        for start in gpu.span(-(-blocks % panel), blocks, panel):
            y = gpu.zeros(tile, n_sums)
            for j in gpu.span(0, start * SIDE, SIDE):
                add_columns(y, x + cell(0, j, tiling), mean + j, factor, 0, tiling)
                factor = factor + panel * _BLOCK
            for step in range(panel):
                j = (start + step) * SIDE
                if j >= 0:
                    add_columns(y, x + cell(0, j, tiling), mean + j, factor, step, tiling)
                    factor = factor + panel * _BLOCK
            for block in range(panel):
                for row in range(4):
                    pair = y + (8 * block + 2 * row)
                    if not pooled:
                        squares[row] += pair[0] * pair[0]
                        squares[row] += pair[1] * pair[1]
                    elif start + block >= 0:
                        j = (start + block) * SIDE + own
                        gpu.store(out + cell(t + 8 * row, j, tiling), pair, 2)
        if not pooled:
            gain, offset = model.coefficients[k], model.coefficients[tiling.height + k]
            out[k * tiling.table_pitch + t + 4 * own] = offset + gain * quad_totals(squares, 1)

    @gpu.device
    def distances(tile: Pointer, model: Models, out: Pointer, n: int, tiling: Tiling) -> None:
        warp, bits = gpu.warp_index(), tiling.strip_bits
        for t in gpu.span((warp & (1 << bits) - 1) * WARP, n, WARP << bits):
            for k in gpu.span(warp >> bits, 1 if pooled else tiling.n_components, WARPS >> bits):
                strip(tile, model, out, t, k, tiling)

    return distances
