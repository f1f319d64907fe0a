"""Moving rows into and out of tiles.

A tile holds a few hundred rows feature by feature, ``tile[j * pitch + t]``, so that a register
holds one feature of several rows whatever the number of features.
"""

import numpy as np

from fastgmm.kernels.layout import Plan, Rows
from fastgmm.kernels.runtime.compiler import inner
from fastgmm.kernels.simd.blocks import lanes, load, load_transposed, store, where_greater
from fastgmm.kernels.simd.host import CACHE_LINE, PANEL, REGISTER_BYTES
from fastgmm.kernels.simd.pointer import Pointer, pointer, prefetch

_AHEAD_BYTES = 4096


@inner
def transpose(
    source: Pointer,
    row_stride: int,
    column_stride: int | np.intp,
    m: int,
    n: int,
    target: Pointer,
    pitch: int,
) -> None:
    """Copy cell (i, j) of an ``m x n`` matrix to ``target[j * pitch + i]``.

    Callers write ``np.intp(1)`` for a stride, since Numba would compile anew for a literal.
    """
    step = lanes(source)
    done = 0
    if row_stride == 1:
        done = m - m % step
        for j in range(n):
            for i in range(0, done, step):
                # The CPU follows only a few columns by itself, so it is told of the next tile.
                prefetch(source + (j * column_stride + i + m))
                store(target + (j * pitch + i), 0, load(source + (j * column_stride + i), 0, 1, 1))
    elif column_stride == 1 and n >= PANEL:
        done = m - m % step
        for i in range(0, done, step):
            # The CPU sees no pattern in reads across several rows, so it is told of later rows.
            ahead = source + ((i + step) * row_stride + _AHEAD_BYTES // REGISTER_BYTES * step)
            for panel in range(0, n, PANEL):
                for part in range(0, PANEL * step, CACHE_LINE * step // REGISTER_BYTES):
                    prefetch(ahead + (panel * step + part))
                j = min(panel, n - PANEL)  # the last panel overlaps, to stay inside the row
                block = load_transposed(source + (i * row_stride + j), row_stride)
                store(target + (j * pitch + i), pitch, block)
    for j in range(n if done < m else 0):
        for i in range(done, m):
            target[j * pitch + i] = source[i * row_stride + j * column_stride]


@inner
def load_weights(rows: Rows, start: int, count: int, n: int, weights: Pointer) -> None:
    """Copy the weights of ``count`` rows. The padding up to ``n`` has none."""
    for t in range(count):
        weights[t] = pointer(rows.weights)[start + t] if rows.weights.size else 1.0
    for t in range(count, n):
        weights[t] = 0.0


@inner
def load_tile(rows: Rows, start: int, count: int, tile: Pointer, plan: Plan) -> None:
    """Copy ``count`` rows into a tile."""
    source, d, pitch = pointer(rows.values) + start * rows.row_stride, plan.n_features, plan.pitch
    separate = rows.columns.size
    for j in range(max(separate, 1)):
        first, width = (pointer(rows.columns)[j], 1) if separate else (0, d)
        transpose(
            source + first,
            rows.row_stride,
            rows.column_stride,
            count,
            width,
            tile + j * pitch,
            pitch,
        )


@inner
def subtract_origin(tile: Pointer, origin: Pointer, weights: Pointer, n: int, plan: Plan) -> None:
    """Subtract ``origin`` from ``n`` rows, and move the rows without weight onto it.

    They are multiplied by zero, which tames any finite value but lets NaN through to be reported.
    """
    for j in range(plan.n_features):
        feature, value = tile + j * plan.pitch, origin[j]
        for t in range(0, n, lanes(tile)):
            x = load(feature + t, 0, 1, 1)
            store(feature + t, 0, where_greater(load(weights + t, 0, 1, 1), 0, x - value, x * 0))
