"""Weighted moments of a tile about each component's centre, by a whole block of threads.

They are added to the worker's float64 sums, in the CPU's layout. Each of those values only ever
hears from one thread, so the order of its terms is fixed. Only lower triangles are summed.
"""

from collections.abc import Callable

import numpy as np

from fastgmm.kernels.cuda.instructions import Pointer, gpu, quad_totals, warp_total
from fastgmm.kernels.cuda.layout import QUAD, QUADS, SIDE, THREADS, WARP, WARPS, Tiling, Variant
from fastgmm.kernels.cuda.tiles import cell_finder
from fastgmm.kernels.layout import COUNTS, DIAGONAL, FULL, POOLED


def quad_moments(variant: Variant) -> Callable[..., None]:
    """Return the form in which four threads share the rows of four components and one vector.

    It serves a diagonal scatter, a full one that one vector spans, and a pooled one's means.
    """
    cell, vector = cell_finder(variant), variant.vector
    diagonal, full = variant.scatter == DIAGONAL, variant.scatter == FULL
    n_firsts, n_seconds = QUAD * vector, QUAD * vector * vector

    @gpu.device
    def add_row(first: Pointer, second: Pointer, x: Pointer, centre: Pointer, r: float) -> None:
        for i in range(vector):
            w = r * (x[i] - centre[i])
            first[i] += w
            for j in range(vector):
                if (full and j <= i) or (diagonal and j == i):
                    second[i * vector + j] += w * (x[j] - centre[j])

    @gpu.device
    def add_totals(
        counts: Pointer,
        first: Pointer,
        second: Pointer,
        sums: Pointer,
        k: int,
        j: int,
        is_real: bool,
        tiling: Tiling,
    ) -> None:
        """Add the quad's sums; each lane takes those of its own component ``k``."""
        firsts, at = sums + (COUNTS + tiling.n_components), k * tiling.width + j
        seconds = firsts + (tiling.n_components * tiling.width + at * (vector if full else 1))
        total = quad_totals(counts, 1)
        if is_real and j == 0:
            gpu.add_to(sums + (COUNTS + k), total)
        for i in range(vector):
            total = quad_totals(first + i, vector)
            if is_real:
                gpu.add_to(firsts + (at + i), total)
            for other in range(vector):
                if (full and other <= i) or (diagonal and other == i):
                    total = quad_totals(second + (i * vector + other), vector * vector)
                    if is_real:
                        gpu.add_to(seconds + (i * vector + other if full else i), total)

    @gpu.device
    def moments(
        tile: Pointer, table: Pointer, centres: Pointer, sums: Pointer, n: int, tiling: Tiling
    ) -> None:
        thread, splits = gpu.thread_index(), tiling.quad_splits
        vectors = (tiling.n_features + vector - 1) // vector
        n_tasks = tiling.height // QUAD * vectors * splits
        # The lanes of a warp exchange values, so its spare quads go along with no rows.
        for base in gpu.span(gpu.warp_index() * (WARP // QUAD), n_tasks, QUADS):
            task = base + thread % WARP // QUAD
            is_real = task < n_tasks
            piece, split = gpu.divide(task * is_real, splits), task & splits - 1
            group = gpu.divide(piece, vectors)
            k, j = group * QUAD, (piece - group * vectors) * vector
            centre = gpu.zeros(tile, n_firsts)
            for c in range(QUAD):
                values = gpu.load_constant(centres + ((k + c) * tiling.width + j), vector)
                for i in range(vector):
                    centre[c * vector + i] = values[i]
            counts, first = gpu.zeros(tile, QUAD), gpu.zeros(tile, n_firsts)
            second = gpu.zeros(tile, n_seconds)
            plane, shares = tile + cell(0, j, tiling), table + k * tiling.table_pitch
            for t in gpu.span(split * QUAD + thread % QUAD, n * is_real, splits * QUAD):
                x = gpu.load(plane + t * vector, vector)
                for c in range(QUAD):
                    r, at = shares[c * tiling.table_pitch + t], c * vector
                    counts[c] += r
                    add_row(first + at, second + at * vector, x, centre + at, r)
            k += thread % QUAD
            is_real &= k < tiling.n_components
            own = sums + split * tiling.sums_size
            add_totals(counts, first, second, own, k, j, is_real, tiling)

    return moments


def residual_writer(variant: Variant) -> Callable[..., None]:
    """Return the function that writes the tile of ``sum_k r_k (x - centre_k)``."""
    cell, vector = cell_finder(variant), variant.vector
    n_values = 2 * vector

    @gpu.device
    def write_residuals(
        tile: Pointer, table: Pointer, centres: Pointer, out: Pointer, n: int, tiling: Tiling
    ) -> None:
        for task in gpu.span(gpu.thread_index(), n * (tiling.width // n_values), THREADS):
            part = gpu.divide(task, n)
            t, j = task - part * n, part * n_values
            places = cell(t, j, tiling), cell(t, j + vector, tiling)
            left, right = gpu.load(tile + places[0], vector), gpu.load(tile + places[1], vector)
            residual = gpu.zeros(tile, n_values)
            for k in gpu.span(0, tiling.n_components if j < tiling.n_features else 0, 1):
                r = table[k * tiling.table_pitch + t]
                centre = gpu.load_constant(centres + (k * tiling.width + j), n_values)
                for i in range(vector):
                    residual[i] += r * (left[i] - centre[i])
                    residual[vector + i] += r * (right[i] - centre[vector + i])
            gpu.store(out + places[0], residual, vector)
            gpu.store(out + places[1], residual + vector, vector)

    return write_residuals


def row_chooser(dtype: np.dtype) -> Callable[..., None]:
    """Return the function that adds the counts, and lists the rows that matter to each component.

    Their responsibilities move to the front of the table, and are padded with zeros. A list's
    length stands after its last possible entry.
    """
    real, epsilon = dtype.type, float(np.finfo(dtype).eps)

    @gpu.device
    def choose_rows(
        table: Pointer, lists: Pointer, sums: Pointer, rows_seen: int, n: int, tiling: Tiling
    ) -> None:
        lane = gpu.thread_index() % WARP
        for k in gpu.span(gpu.warp_index(), tiling.n_components, WARPS):
            shares, chosen = table + k * tiling.table_pitch, lists + k * tiling.table_pitch
            before, mass, length = sums[COUNTS + k], real(0), 0
            for t in gpu.span(lane, n, WARP):
                mass += shares[t]
            count = before + warp_total(mass)
            # Judged against the component's own mass, so that a far one is still pulled in.
            negligible = real(epsilon * count) / real(rows_seen)
            for t in gpu.span(lane, n, WARP):
                r = shares[t]
                earlier, found = gpu.count_lanes(r > negligible)
                if r > negligible:
                    shares[length + earlier], chosen[length + earlier] = r, t
                length += found
            if lane < -length % SIDE:
                shares[length + lane], chosen[length + lane] = 0, 0
            if lane == 0:
                sums[COUNTS + k], chosen[tiling.tile_rows] = count, length

    return choose_rows


def warp_moments(variant: Variant) -> Callable[..., None]:
    """Return the form in which a warp sums a square of one scatter on the tensor cores.

    A full scatter takes the chosen rows. A pooled one takes ``residual x^T`` of all rows, which is
    explained in `kernels.moments.tile_moments`.
    """
    cell, square, pooled = cell_finder(variant), variant.square, variant.scatter == POOLED
    side, pairs, spans_all = square * SIDE, -(-square // 2), variant.panel <= 4
    n_values, n_sums, single = 4 * pairs, 4 * pairs * square, variant.dtype.itemsize == 4

    @gpu.device
    def read_pair(out: Pointer, x: Pointer, rows: Pointer, centre: Pointer, tiling: Tiling) -> None:
        """Read two rows' values of every SIDE-th feature."""
        for block in range(square):
            for i in range(2):
                value = x[cell(rows[i], block * SIDE, tiling)]
                out[2 * block + i] = value if pooled else value - centre[block]

    @gpu.device
    def add_square(
        tile: Pointer,
        factors: Pointer,  # the rows' responsibilities, or the tile of residuals
        chosen: Pointer,
        centre: Pointer,
        firsts: Pointer,
        seconds: Pointer,
        corner: tuple[int, int],
        rows: tuple[int, int, int],
        tiling: Tiling,
    ) -> None:
        lane, (top, left) = gpu.thread_index() % WARP, corner
        line, own = lane // QUAD, lane % QUAD * 2
        top_centre, left_centre = gpu.zeros(tile, square), gpu.zeros(tile, square)
        for block in range(0 if pooled else square):
            top_centre[block] = centre[top + block * SIDE + line]
            left_centre[block] = centre[left + block * SIDE + line]
        upper = (factors if pooled else tile) + cell(0, top + line, tiling)
        lower = tile + cell(0, left + line, tiling)
        first, second = gpu.zeros(tile, 4), gpu.zeros(tile, n_sums)
        for start in gpu.span(rows[0], rows[1], rows[2]):
            if pooled:
                pair = gpu.zeros(chosen, 2)
                pair[0], pair[1] = start + own, start + own + 1
            else:
                pair = gpu.load(chosen + (start + own), 2)
            w, z = gpu.zeros(tile, n_values), gpu.zeros(tile, n_values)
            read_pair(w, upper, pair, top_centre, tiling)
            read_pair(z, lower, pair, left_centre, tiling)
            if not pooled:
                r = gpu.load(factors + (start + own), 2)
                for i in range(2 * square):
                    w[i] *= r[i & 1]
                    first[i >> 1] += w[i]
            for i in range(pairs):
                for block in range(square):
                    # In float32 the unit truncates as it adds, which would bias a long sum of
                    # squares, so it starts from zero (Ootomo and Yokota, 2022).
                    total, product = second + 4 * (i * square + block), gpu.zeros(tile, 4)
                    gpu.multiply_add(product if single else total, w + 4 * i, z + 2 * block)
                    for entry in range(4 if single else 0):
                        total[entry] += product[entry]

        if not pooled and left == 0:
            moment = quad_totals(first, 1)
            if own < 2 * square:
                gpu.add_to(firsts + (top + own // 2 * SIDE + line), moment)
        for i in range(square):
            for block in range(square):
                if block <= i or left < top:
                    values = second + (4 * (i // 2 * square + block) + i % 2 * 2)
                    at = (top + i * SIDE + line) * tiling.width + left + block * SIDE + own
                    gpu.add_to(seconds + at, values[0])
                    gpu.add_to(seconds + (at + 1), values[1])

    @gpu.device
    def moments(
        tile: Pointer,
        factors: Pointer,
        lists: Pointer,
        centres: Pointer,
        sums: Pointer,
        n: int,
        tiling: Tiling,
    ) -> None:
        width, splits = tiling.width, tiling.warp_splits
        across = 1 if spans_all else width // side
        squares = across * (across + 1) // 2
        n_tasks = (1 if pooled else tiling.n_components) * squares * splits
        for task in gpu.span(gpu.warp_index(), n_tasks, WARPS):
            piece, split = gpu.divide(task, splits), task & splits - 1
            k = gpu.divide(piece, squares)
            top, left = 0, 0 if spans_all else piece - k * squares
            while left > top:
                top, left = top + 1, left - top - 1
            at = k * tiling.table_pitch
            length = n if pooled else lists[at + tiling.tile_rows]
            firsts = sums + (split * tiling.sums_size + COUNTS + tiling.n_components)
            seconds = firsts + (tiling.n_components + k * width) * width
            if length > split * SIDE:
                add_square(
                    tile,
                    factors + at,
                    lists + at,
                    centres + k * width,
                    firsts + k * width,
                    seconds,
                    (top * side, left * side),
                    (split * SIDE, length + 0, splits * SIDE),
                    tiling,
                )

    return moments
