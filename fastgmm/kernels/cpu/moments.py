"""Weighted first and second moments of a tile, about each component's centre.

There are two forms. By column, a register holds one feature of several rows: the best for few
features, but it visits every row. By row, a register holds several features of one row, and rows
whose responsibility is below rounding error are skipped. Only lower triangles are summed.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastgmm.kernels.cpu.frame import Frame
from fastgmm.kernels.cpu.products import add_dot_products, add_narrow_products, add_wide_products
from fastgmm.kernels.cpu.responsibilities import rescale
from fastgmm.kernels.cpu.tiles import transpose
from fastgmm.kernels.layout import (
    COUNTS,
    DIAGONAL,
    FEATURE_BLOCK,
    FULL,
    POOLED,
    ROW_BATCH,
    SOFT,
    Plan,
)
from fastgmm.kernels.runtime.compiler import inlined, inner
from fastgmm.kernels.simd.blocks import (
    add_to,
    add_totals,
    bits_above,
    count_bits,
    flip,
    fma,
    lanes,
    load,
    load_scalars,
    store,
    where_nan,
    zeros,
)
from fastgmm.kernels.simd.host import PANEL, PRODUCT_ROWS, STRIP
from fastgmm.kernels.simd.pointer import Pointer


class Buffers(NamedTuple):
    """A tile and its working copies, in one of the two forms."""

    x: Pointer
    centred: Pointer
    weighted: Pointer


class Component(NamedTuple):
    """One component's responsibilities and centre, and the sums that its moments go to."""

    r: Pointer
    centre: Pointer
    first: Pointer
    second: Pointer
    missing_model: Pointer  # its lane of `Packed.by_component`


def _by_column(scatter: int, features: int, masked: bool) -> Callable[..., None]:
    full, diagonal, pooled = scatter == FULL, scatter == DIAGONAL, scatter == POOLED
    columns = features if full else 1

    @inner
    def by_column(tile: Buffers, component: Component, j: int, n: int, plan: Plan) -> None:
        """Add the moments among a few features, starting with feature ``j``."""
        x, pitch = tile.x, plan.pitch
        centre = load_scalars(component.centre + j, 1, features)
        first, second = zeros(x, features, 1), zeros(x, features, columns)
        if masked:  # a NaN has the component's own mean and variance
            means = component.missing_model + j * plan.breadth
            fill = load_scalars(means, plan.breadth, features) - centre
            variance = load_scalars(means + plan.width * plan.breadth, plan.breadth, features)
        for t in range(0, n, lanes(x)):
            at, r = j * pitch + t, load(component.r + t, 0, 1, 1)
            z = load(x + at, pitch, features, 1) - centre
            if masked:
                second = where_nan(z, fma(r, variance, second), second)
                z = where_nan(z, fill, z)
            w = z * r
            first = fma(z, r, first) if pooled else first + w
            if diagonal:
                second = fma(w, z, second)
            if full:
                second = fma(w, flip(z), second)
                if j > 0:
                    store(tile.weighted + t, pitch, w)
                if j + features < plan.n_features:
                    store(tile.centred + at, pitch, z)
            if pooled:
                store(
                    tile.weighted + at,
                    pitch,
                    fma(z, r, load(tile.weighted + at, pitch, features, 1)),
                )
        add_totals(component.first + j, 0, flip(first), False)
        if diagonal:
            add_totals(component.second + j, 0, flip(second), False)
        if full:
            row = component.second + j * plan.width
            add_totals(row + j, plan.width, second, True)
            add_dot_products(tile.weighted, tile.centred, pitch, n, j, row, plan.width)

    return by_column


def _features_by_row(full: bool, registers: int) -> Callable[..., None]:
    @inner
    def features_by_row(
        rows: Buffers, component: Component, chosen: Pointer, j: int, n: int, plan: Plan
    ) -> None:
        """Centre and weigh some registers of features, from ``j`` on, of ``n`` chosen rows."""
        x, pitch = rows.x, plan.row_pitch
        centre = load(component.centre + j, 0, 1, registers)
        first = second = zeros(x, 1, registers)
        for i in range(n):
            t = chosen[i]
            z = load(x + (t * pitch + j), 0, 1, registers) - centre
            w = z * component.r[t]
            first = first + w
            if full:
                store(rows.centred + (i * pitch + j), 0, z)
                store(rows.weighted + (i * pitch + j), 0, w)
            else:
                second = fma(w, z, second)
        add_to(component.first + j, 0, first)
        if not full:
            add_to(component.second + j, 0, second)

    return features_by_row


def _by_row(full: bool) -> Callable[..., None]:
    # One register's sums would wait on each other. A full scatter's time goes into its products.
    narrow, wide = _features_by_row(full, 1), _features_by_row(full, STRIP)
    diagonal = not full

    @inner
    def by_row(rows: Buffers, component: Component, chosen: Pointer, n: int, plan: Plan) -> None:
        """Add the moments of ``n`` chosen rows."""
        pitch, width, step, done = plan.row_pitch, plan.width, lanes(rows.x), 0
        if diagonal:
            done = width - width % (STRIP * step)
            for j in range(0, done, STRIP * step):
                wide(rows, component, chosen, j, n, plan)
        for j in range(done, width, step):
            narrow(rows, component, chosen, j, n, plan)
        if full:
            for j in range(0, width, 2 * step):
                for i in range(j - j % PRODUCT_ROWS, plan.n_features, PRODUCT_ROWS):
                    a, b, out = (
                        rows.weighted + i,
                        rows.centred + j,
                        component.second + (i * width + j),
                    )
                    if i + PRODUCT_ROWS > j + step:
                        add_wide_products(a, b, pitch, n, out, width)
                    else:
                        add_narrow_products(a, b, pitch, n, out, width)

    return by_row


@inner
def _choose_rows(r: Pointer, negligible: float, chosen: Pointer, n: int, plan: Plan) -> int:
    """List the rows with ``r > negligible`` and count them, or return -1 if they are too many."""
    strip, count = STRIP * lanes(r), 0
    for t in range(0, n, strip):
        count += count_bits(bits_above(load(r + t, 0, 1, STRIP), negligible))
    if count * plan.tile_rows >= plan.sparse_rows * n:
        return -1
    listed = 0
    for t in range(0, n if count else 0, strip):
        bits = bits_above(load(r + t, 0, 1, STRIP), negligible)
        while bits:
            chosen[listed] = t + count_bits(~bits & (bits - 1))
            listed += 1
            bits &= bits - 1
    return count


def tile_moments(scatter: int, missing: bool) -> Callable[..., None]:
    """Return the kernel that adds a tile's counts and moments, for a range of components.

    For a pooled scatter it sums ``e x^T`` once per row, with ``e = sum_k r_k (x - centre_k)``.
    That differs from the scatter about the centres by ``sum_k first_k centre_k^T``, which is
    removed later. Unlike total minus between scatter, it never squares a centre.
    """
    pooled, full = scatter == POOLED, scatter == FULL
    masked, sparse = missing and scatter == DIAGONAL, not (pooled or missing)
    four_features, two_features = (_by_column(scatter, count, masked) for count in (PANEL, 2))
    by_row = _by_row(full)

    # Not a closure of `moments`, after which Numba would drop stores that it takes to be dead.
    @inlined
    def component(f: Frame, k: int) -> Component:
        plan, width = f.plan, f.plan.width
        first = f.sums + (COUNTS + plan.n_components)
        second = first + (plan.n_components + k * (width if full else 0 if pooled else 1)) * width
        own = f.table + k * plan.pitch, f.centres + k * width, first + k * width
        return Component(own[0], own[1], own[2], second, f.by_component + k)

    @inner
    def moments(f: Frame, negligible_share: float, first_k: int, last_k: int, n: int) -> None:
        plan, table, sums, chosen = f.plan, f.table, f.sums, f.indices
        tile = Buffers(f.tile, f.centred, f.weighted)
        rows = Buffers(f.row_tile, f.row_centred, f.row_weighted)
        scales = f.scales if plan.assignment == SOFT else f.weights
        d, width, pitch = plan.n_features, plan.width, plan.pitch
        if pooled:
            for i in range(width * pitch):
                tile.weighted[i] = 0
        transposed, dense, n_dense = plan.wide_rows > 0, chosen + plan.tile_rows, 0

        for k in range(first_k, last_k):
            r, count = table + k * pitch, -1
            sums[COUNTS + k] += rescale(r, scales, n)
            if sparse:
                # Skipping is judged against the component's own mass, so that one which starts
                # far from the data is still pulled towards it.
                if plan.sparse_rows:
                    count = _choose_rows(r, negligible_share * sums[COUNTS + k], chosen, n, plan)
                if count > 0 and not transposed:
                    transpose(tile.x, pitch, np.intp(1), width, n, rows.x, plan.row_pitch)
                    transposed = True
                for i in range(0, count, ROW_BATCH):
                    by_row(rows, component(f, k), chosen + i, min(ROW_BATCH, count - i), plan)
            dense[n_dense] = k
            n_dense += count < 0

        # A full scatter needs all of one component's features before the next component's.
        block = d if full else FEATURE_BLOCK
        for start in range(0, d, block):
            for i in range(n_dense):
                for j in range(start, min(start + block, d), PANEL):
                    if d - j > 2:
                        four_features(tile, component(f, dense[i]), j, n, plan)
                    else:
                        two_features(tile, component(f, dense[i]), j, n, plan)
        if pooled:
            second = component(f, first_k).second
            for j in range(0, d, PANEL):
                residuals = tile.weighted + j * pitch
                add_dot_products(residuals, tile.x, pitch, n, j + PANEL, second + j * width, width)

    return moments
