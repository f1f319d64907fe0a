"""Moving rows into a worker's tile, which is padded with zeros and has the origin subtracted.

A tile holds either whole rows, or planes that each hold one vector of features of every row.
"""

from collections.abc import Callable
from typing import Any

from fastgmm.kernels.cuda.instructions import Pointer, gpu
from fastgmm.kernels.cuda.layout import THREADS, WARP, Rows, Tiling, Variant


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


@gpu.device
def read_cell(rows: Rows, at: int) -> Any:
    """Return one value, in float64."""
    return rows.singles[at] if gpu.present(rows.singles) else rows.doubles[at]


def tile_loader(variant: Variant) -> Callable[..., None]:
    """Return the function with which a block copies ``count`` rows, and pads them to ``n``."""
    cell, vector, single = cell_finder(variant), variant.vector, variant.dtype.itemsize == 4

    @gpu.device
    def load_tile(
        rows: Rows, start: int, count: int, n: int, origin: Pointer, tile: Pointer, tiling: Tiling
    ) -> None:
        bits = 0  # log2 of the lanes that share a row: neighbours must read neighbouring memory
        while vector << bits < tiling.width and 1 << bits < WARP:
            bits += 1
        bits *= rows.column_stride <= rows.row_stride
        thread = gpu.thread_index()
        for j in gpu.span((thread & (1 << bits) - 1) * vector, tiling.width, vector << bits):
            offset = gpu.load_constant(origin + j, vector)
            for t in gpu.span(thread >> bits, n, THREADS >> bits):
                x = gpu.zeros(tile, vector)
                if t < count:
                    at = (start + t) * rows.row_stride + j * rows.column_stride
                    for i in range(vector):
                        if j + i < tiling.n_features:
                            place = at + i * rows.column_stride
                            x[i] = rows.singles[place] if single else read_cell(rows, place)
                    # Zero tames any finite value, but lets NaN through to be reported.
                    is_ignored = gpu.present(rows.weights) and rows.weights[start + t] == 0
                    for i in range(vector):
                        x[i] = x[i] - (x[i] if is_ignored else offset[i])
                gpu.store(tile + cell(t, j, tiling), x, vector)

    return load_tile
