"""Moving rows into a worker's tile, with the origin subtracted and zeros for spare features.

A tile holds either whole rows, or planes that each hold one vector of features of every row.
"""

from collections.abc import Callable

from fastgmm.cuda.instructions import Pointer, gpu
from fastgmm.cuda.layout import THREADS, WARP, Rows, Tiling, Variant

_BATCH = 4  # rows that a thread asks for before it waits for any


def cell_finder(variant: Variant) -> Callable[[int, int, Tiling], int]:
    """Return the function that says where a tile keeps row t's feature j. It is additive."""
    by_row, vector = variant.by_row, variant.vector
    bits = vector.bit_length() - 1

    @gpu.device
    def cell(t: int, j: int, tiling: Tiling) -> int:
        if by_row:
            return t * tiling.pitch + j
        return t * vector + (j >> bits) * tiling.pitch + (j & vector - 1)

    return cell


def tile_loader(variant: Variant) -> Callable[..., None]:
    """Return the function with which a block copies ``count`` rows, and pads them to ``n``."""
    cell, vector, single = cell_finder(variant), variant.vector, variant.dtype.itemsize == 4
    n_values = _BATCH * vector

    @gpu.device
    def copy_rows(
        source: Pointer,
        rows: Rows,
        start: int,
        count: int,
        n: int,
        origin: Pointer,
        tile: Pointer,
        tiling: Tiling,
    ) -> None:
        bits = 0  # log2 of the lanes that share a row: neighbours must read neighbouring memory
        while vector << bits < tiling.width and 1 << bits < WARP:
            bits += 1
        bits *= rows.column_stride <= rows.row_stride
        thread, step = gpu.thread_index(), THREADS >> bits
        for j in gpu.span((thread & (1 << bits) - 1) * vector, tiling.width, vector << bits):
            offset = gpu.load_constant(origin + j, vector)
            for first in gpu.span(thread >> bits, n, _BATCH * step):
                x = gpu.zeros(source, n_values)
                for row in range(_BATCH):
                    t = first + row * step
                    values = source + ((start + t) * rows.row_stride + j * rows.column_stride)
                    for i in range(vector):
                        if (t < count) & (j + i < tiling.n_features):
                            x[row * vector + i] = values[i * rows.column_stride]
                for row in range(_BATCH):
                    t, centred = first + row * step, gpu.zeros(tile, vector)
                    for i in range(vector):
                        centred[i] = x[row * vector + i] - offset[i]
                    if t >= count or (gpu.present(rows.weights) and rows.weights[start + t] == 0):
                        for i in range(vector):  # tames a finite value, and lets NaN be reported
                            centred[i] = x[row * vector + i] - x[row * vector + i]
                    if t < n:
                        gpu.store(tile + cell(t, j, tiling), centred, vector)

    @gpu.device
    def load_tile(
        rows: Rows, start: int, count: int, n: int, origin: Pointer, tile: Pointer, tiling: Tiling
    ) -> None:
        if single or gpu.present(rows.singles):
            copy_rows(rows.singles, rows, start, count, n, origin, tile, tiling)
        else:
            copy_rows(rows.doubles, rows, start, count, n, origin, tile, tiling)

    return load_tile
