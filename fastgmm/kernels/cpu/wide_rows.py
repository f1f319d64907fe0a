"""Diagonal distances with a register of one row's features, for wide rows and few components.

There, transposing the rows would cost more than all the arithmetic.
"""

from fastgmm.kernels.cpu.frame import Frame
from fastgmm.kernels.runtime.compiler import inner
from fastgmm.kernels.simd.blocks import add_totals, flip, fma, lanes, load, store, zeros
from fastgmm.kernels.simd.host import PANEL, REGISTER_BYTES
from fastgmm.kernels.simd.pointer import pointer, prefetch

_AHEAD_REGISTERS = 6144 // REGISTER_BYTES


@inner
def wide_row_distances(f: Frame, start: int, count: int, n: int) -> None:
    """Do as `axis_aligned` does, and leave the rows, less the origin, in a row-major tile.

    Rows without weight are multiplied by zero, as they are in `subtract_origin`.
    """
    rows, plan, tile, out, weights = f.rows, f.plan, f.row_tile, f.table, f.weights
    origin, means, scales, gains = f.origin, f.means, f.factors, f.gains
    d, width, pitch, step = plan.n_features, plan.width, plan.row_pitch, lanes(tile)
    stride = rows.row_stride
    for k in range(plan.height):
        for t in range(n):
            out[k * plan.pitch + t] = 0
    for top in range(0, count, PANEL):
        source = pointer(rows.values) + (start + top) * stride
        for i in range(PANEL):
            # Padding repeats a row. The last register overlaps, to stay inside the row.
            row, weight = source + min(i, count - top - 1) * stride, weights[top + i]
            for at in range(0, d, step):
                j = min(at, d - step)
                prefetch(row + (at + _AHEAD_REGISTERS * step))
                x = load(row + j, 0, 1, 1)
                x = x - load(origin + j, 0, 1, 1) if weight > 0 else x * 0
                store(tile + ((top + i) * pitch + j), 0, x)
        for k in range(0, plan.height, 2):
            squares = zeros(tile, 2, PANEL)
            for j in range(0, width, step):
                for i in range(2 if k == 0 else 0):  # keeps memory busy during the arithmetic
                    prefetch(source + (PANEL * stride + 2 * j + i * step))
                x = flip(load(tile + (top * pitch + j), pitch, PANEL, 1))
                z = x - load(means + (k * width + j), width, 2, 1)
                if not plan.isotropic:
                    z = z * load(scales + (k * width + j), width, 2, 1)
                squares = fma(z, z, squares)
            add_totals(out + (k * plan.pitch + top), plan.pitch, squares, False)
    for k in range(plan.n_components):
        for t in range(0, n, step):
            cells = out + (k * plan.pitch + t)
            store(cells, 0, fma(load(cells, 0, 1, 1), gains[k], gains[plan.height + k]))
