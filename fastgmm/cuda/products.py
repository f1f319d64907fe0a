"""The distances and moments of an expanded diagonal model, on the matrix unit.

A warp takes a GROUP of components. See `expansion.py` for their coefficients.
"""

from collections.abc import Callable

from fastgmm.cuda.instructions import Pointer, gpu, quad_totals
from fastgmm.cuda.layout import GROUP, QUAD, SIDE, WARP, WARPS, Models, Tiling
from fastgmm.kernels.layout import COUNTS

_BLOCK = GROUP * SIDE


@gpu.device
def _read_pairs(out: Pointer, source: Pointer, stride: int) -> None:
    for i in range(4):
        pair = gpu.load(source + i * stride, 2)
        out[2 * i], out[2 * i + 1] = pair[0], pair[1]


@gpu.device
def _add_products(sums: Pointer, group: Pointer, column: Pointer) -> None:
    """Add a GROUP's products with SIDE columns. Component ``g + 8 i`` has the sums from ``2 i``."""
    gpu.multiply_add(sums, group, column)
    gpu.multiply_add(sums + 4, group + 4, column)


def expanded_distances(isotropic: bool) -> Callable[..., None]:
    """Return the function that writes the table of a tile's log-densities, 32 rows to a warp."""
    n_terms = 1 if isotropic else 2

    @gpu.device
    def distances(tile: Pointer, model: Models, table: Pointer, n: int, tiling: Tiling) -> None:
        lane, warp, bits = gpu.thread_index() % WARP, gpu.warp_index(), tiling.strip_bits
        line, own = lane // QUAD, lane % QUAD * 2
        for t in gpu.span((warp & (1 << bits) - 1) * WARP, n, WARP << bits):
            for k in gpu.span((warp >> bits) * GROUP, tiling.height, (WARPS >> bits) * GROUP):
                rows = tile + ((t + line) * tiling.pitch + own)
                terms = model.factors + (k * tiling.factor_size + 2 * lane)
                sums, x, group = gpu.zeros(tile, 32), gpu.zeros(tile, 8), gpu.zeros(tile, 8)
                norms = gpu.zeros(tile, 8)
                for j in gpu.span(0, tiling.width, SIDE):
                    _read_pairs(x, rows + j, 8 * tiling.pitch)
                    for power in range(n_terms):
                        _read_pairs(group, terms + (j * n_terms * GROUP + power * _BLOCK), 8 * SIDE)
                        for i in range(4):
                            _add_products(sums + 8 * i, group, x + 2 * i)
                        for i in range(8):
                            x[i] *= x[i]
                    for i in range(8 if isotropic else 0):
                        norms[i] += x[i]
                if isotropic:
                    for i in range(8):
                        group[i] = model.coefficients[k + line + i // 2 * 8]
                    for i in range(4):
                        _add_products(sums + 8 * i, group, norms + 2 * i)
                for c in range(4):
                    offset = model.coefficients[tiling.height + k + line + 8 * c]
                    cells = table + ((k + line + 8 * c) * tiling.table_pitch + t + own)
                    for i in range(4):
                        pair = sums + (8 * i + 2 * c)
                        pair[0], pair[1] = pair[0] + offset, pair[1] + offset
                        gpu.store(cells + 8 * i, pair, 2)

    return distances


@gpu.device
def expanded_moments(tile: Pointer, table: Pointer, sums: Pointer, n: int, tiling: Tiling) -> None:
    """Add the counts, and the moments about the origin, 2 SIDE features to a warp."""
    lane, splits, width = gpu.thread_index() % WARP, tiling.warp_splits, tiling.width
    line, own, groups = lane // QUAD, lane % QUAD * 2, tiling.height // GROUP
    n_tasks = (width + SIDE) // (2 * SIDE) * groups * splits
    for task in gpu.span(gpu.warp_index(), n_tasks, WARPS):
        piece, split = gpu.divide(task, splits), task & splits - 1
        across = gpu.divide(piece, groups)
        k, j = (piece - across * groups) * GROUP + line, across * 2 * SIDE
        shares = table + (k * tiling.table_pitch + own)
        columns = tile + (own * tiling.pitch + j + line)
        counts, found, r = gpu.zeros(tile, 4), gpu.zeros(tile, 32), gpu.zeros(tile, 8)
        for t in gpu.span(split * SIDE, n, splits * SIDE):
            _read_pairs(r, shares + t, 8 * tiling.table_pitch)
            if j == 0:
                for i in range(8):
                    counts[i >> 1] += r[i]
            for block in range(2):
                if j + block * SIDE < width:
                    x, at = gpu.zeros(tile, 2), t * tiling.pitch + block * SIDE
                    x[0], x[1] = columns[at], columns[at + tiling.pitch]
                    _add_products(found + 16 * block, r, x)
                    x[0], x[1] = x[0] * x[0], x[1] * x[1]
                    _add_products(found + (16 * block + 8), r, x)

        totals, n_components = sums + (split * tiling.sums_size + COUNTS), tiling.n_components
        count = quad_totals(counts, 1)
        if j == 0 and k + 4 * own < n_components:
            gpu.add_to(totals + (k + 4 * own), count)
        for c in range(4):
            firsts = totals + (n_components + (k + 8 * c) * width + j + own)
            for block in range(2):
                if k + 8 * c < n_components and j + block * SIDE < width:
                    for i in range(4):
                        power, at = i >> 1, block * SIDE + (i & 1)
                        value = found[16 * block + 8 * power + 2 * c + (i & 1)]
                        gpu.add_to(firsts + (power * n_components * width + at), value)
