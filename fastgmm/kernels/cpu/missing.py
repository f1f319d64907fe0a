"""Missing cells, or gaps: their distribution given the rest of their row, in each component.

With precision P, gaps M and ``z = x - mean`` set to zero in M, the gaps are normal with mean
``mean[M] - P[M, M]^-1 (P z)[M]`` and covariance ``P[M, M]^-1``. A row's marginal density is that of
the row filled with this mean, over the gaps' density at their mean. So the ordinary kernels do the
rest, once each component's means are written into the tile.

Every row may have its own pattern, so here a register holds several components of one row.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastgmm.kernels.cpu.cholesky import triangular_gram
from fastgmm.kernels.layout import DIAGONAL, DISTANCES, HARD, Packed, Plan
from fastgmm.kernels.runtime.compiler import inner
from fastgmm.kernels.simd.blocks import (
    Block,
    add_to,
    fma,
    lanes,
    load,
    log,
    store,
    total,
    where_greater,
    zeros,
)
from fastgmm.kernels.simd.pointer import Pointer, carve

_LOG_2_PI = math.log(2 * math.pi)


class Gaps(NamedTuple):
    """A tile's gaps, row by row, and the memory in which they are solved."""

    rows: Pointer  # those that have any
    starts: Pointer  # each one's first gap, and then the number of gaps
    columns: Pointer  # of each gap
    cells: Pointer  # its place in the tile
    fills: Pointer  # [gap, component]: its conditional mean
    corrections: Pointer  # [row with gaps, component]: what to add to the filled row's log-density
    shares: Pointer  # [component]: one row's responsibilities
    vector: Pointer  # D + 1 registers
    system: Pointer  # a lower triangle of (D + 1) x (D + 1) registers


def pack_by_component(factors: np.ndarray, plan: Plan, models: Packed) -> None:
    """Fill ``models.by_component``, (B, layers, width, breadth), after the rest has been packed.

    The first layer is the means. For a dense scatter, row i of the precision follows in layer
    i + 1. For a diagonal one, the variances follow, and then what a gap adds to a squared distance.
    """
    d, k = plan.n_features, plan.n_components
    if plan.scatter == DIAGONAL:
        scales = factors[..., 0]
        # k-means starts have no variances yet, and distances have no normalising constant.
        variances = (plan.assignment != HARD) / np.square(scales)
        terms = (plan.assignment != DISTANCES) * (2 * np.log(scales) - _LOG_2_PI)
        layers = np.stack([variances, terms], axis=2)
    else:
        layers = triangular_gram(factors)
    out = models.by_component
    out[:, 0, :d, :k] = models.means[:, :k, :d].swapaxes(1, 2)
    out[:, 1:, :d, :k] = layers.transpose(0, 2, 3, 1)
    out[..., k:] = out[..., :1]  # spare lanes solve a sound system, and have no responsibility


@inner
def carve_gaps(indices: Pointer, memory: Pointer, plan: Plan) -> Gaps:
    """Lay out one worker's `Gaps`. `layout.gap_memory` gives the sizes of its two arguments."""
    n, d, step = plan.tile_rows, plan.n_features, lanes(memory)
    solved = 0 if plan.scatter == DIAGONAL else 1
    fills, free = carve(memory, solved * n * d * plan.breadth)
    corrections, free = carve(free, solved * n * plan.breadth)
    shares, free = carve(free, plan.breadth)
    vector, free = carve(free, (d + 1) * step)
    system, free = carve(free, solved * (d + 1) * (d + 2) // 2 * step)
    starts = indices + (n + 1)
    columns = starts + (n + 2)
    cells = columns + (n * d + 1)
    return Gaps(indices, starts, columns, cells, fills, corrections, shares, vector, system)


@inner
def list_gaps(tile: Pointer, gaps: Gaps, n: int, plan: Plan) -> int:
    """List the NaN among ``n`` rows, without a branch, and return how many rows have any."""
    n_rows = n_gaps = gaps.starts[0] = 0
    for t in range(n):
        for j in range(plan.n_features):
            cell = j * plan.pitch + t
            gaps.columns[n_gaps], gaps.cells[n_gaps] = j, cell
            n_gaps += tile[cell] != tile[cell]
        gaps.rows[n_rows], gaps.starts[n_rows + 1] = t, n_gaps
        n_rows += n_gaps > gaps.starts[n_rows]
    return n_rows


@inner
def _entry(gaps: Gaps, a: int, b: int) -> Pointer:
    """Return the register at row ``a`` and column ``b <= a`` of the system."""
    return gaps.system + (a * (a + 1) // 2 + b) * lanes(gaps.system)


@inner
def _invert(model: Pointer, gaps: Gaps, first: int, m: int, size: int, plan: Plan) -> Block:
    """Sweep ``P[M, M]`` into minus its inverse, and return the log of its determinant.

    If ``size`` is ``m + 1``, a last row g is turned into ``P[M, M]^-1 g``.
    """
    step, columns, vector = lanes(model), gaps.columns + first, gaps.vector
    for a in range(m):
        row = model + (columns[a] + 1) * plan.width * plan.breadth
        for b in range(a + 1):
            store(_entry(gaps, a, b), 0, load(row + columns[b] * plan.breadth, 0, 1, 1))
    log_determinant = zeros(model, 1, 1)
    for p in range(m):
        for a in range(size):
            store(vector + a * step, 0, load(_entry(gaps, max(a, p), min(a, p)), 0, 1, 1))
        pivot = load(vector + p * step, 0, 1, 1)
        inverse = 1 / where_greater(pivot, 0, pivot, math.nan)
        if size > m:
            log_determinant = log_determinant + log(pivot)
        for a in range(size):
            ratio, row = load(vector + a * step, 0, 1, 1) * inverse, _entry(gaps, a, 0)
            for b in range(0, (a + 1) * step if a != p else 0, step):
                store(row + b, 0, load(row + b, 0, 1, 1) - ratio * load(vector + b, 0, 1, 1))
            store(_entry(gaps, max(a, p), min(a, p)), 0, ratio)
        store(_entry(gaps, p, p), 0, 0 - inverse)
    return log_determinant


@inner
def solve_gaps(tile: Pointer, by_component: Pointer, gaps: Gaps, n_rows: int, plan: Plan) -> None:
    """Work out `Gaps.fills` and `Gaps.corrections`, for a dense scatter."""
    d, breadth, step = plan.n_features, plan.breadth, lanes(tile)
    zero = zeros(tile, 1, 1)
    for i in range(n_rows):
        x, first = tile + gaps.rows[i], gaps.starts[i]
        m, columns = gaps.starts[i + 1] - first, gaps.columns + first
        for k in range(0, breadth, step):
            model = by_component + k
            for j in range(d):
                store(
                    gaps.vector + j * step,
                    0,
                    x[j * plan.pitch] - load(model + j * breadth, 0, 1, 1),
                )
            for a in range(m):
                store(gaps.vector + columns[a] * step, 0, zero)
            for a in range(m):
                row, g = model + (columns[a] + 1) * plan.width * breadth, zero
                for j in range(d):
                    z = load(gaps.vector + j * step, 0, 1, 1)
                    g = fma(load(row + j * breadth, 0, 1, 1), z, g)
                store(_entry(gaps, m, a), 0, g)
            store(_entry(gaps, m, m), 0, zero)
            log_determinant = _invert(model, gaps, first, m, m + 1, plan)
            store(gaps.corrections + (i * breadth + k), 0, (m * _LOG_2_PI - log_determinant) * 0.5)
            for a in range(m):
                fill = load(model + columns[a] * breadth, 0, 1, 1) - load(
                    _entry(gaps, m, a), 0, 1, 1
                )
                store(gaps.fills + ((first + a) * breadth + k), 0, fill)


@inner
def fill_gaps(tile: Pointer, gaps: Gaps, n_rows: int, k: int, plan: Plan) -> None:
    """Write component ``k``'s conditional means into the tile."""
    for gap in range(gaps.starts[n_rows]):
        tile[gaps.cells[gap]] = gaps.fills[gap * plan.breadth + k]


@inner
def correct_densities(table: Pointer, gaps: Gaps, n_rows: int, k: int, plan: Plan) -> None:
    """Turn component ``k``'s log-densities of filled rows into marginal ones."""
    row = table + k * plan.pitch
    for i in range(n_rows):
        row[gaps.rows[i]] += gaps.corrections[i * plan.breadth + k]


@inner
def _gather_shares(table: Pointer, gaps: Gaps, i: int, plan: Plan) -> None:
    for k in range(plan.n_components):
        gaps.shares[k] = table[k * plan.pitch + gaps.rows[i]]


@inner
def add_conditional_covariances(
    table: Pointer, by_component: Pointer, gaps: Gaps, n_rows: int, sums: Pointer, plan: Plan
) -> None:
    """Add what filling took out of the moments to ``sums[i, j <= i, component]``.

    The inverses are worked out again, since keeping a tile's would take D times the memory.
    """
    breadth = plan.breadth
    for i in range(n_rows):
        first = gaps.starts[i]
        m, columns = gaps.starts[i + 1] - first, gaps.columns + first
        _gather_shares(table, gaps, i, plan)
        for k in range(0, breadth, lanes(table)):
            minus_shares = 0 - load(gaps.shares + k, 0, 1, 1)
            _invert(by_component + k, gaps, first, m, m, plan)
            for a in range(m):
                row = sums + (columns[a] * plan.n_features * breadth + k)
                for b in range(a + 1):
                    entry = load(_entry(gaps, a, b), 0, 1, 1)
                    add_to(row + columns[b] * breadth, 0, minus_shares * entry)


def imputation(diagonal: bool) -> Callable[..., None]:
    """Return the kernel that writes each gap's mean and variance under the whole mixture."""

    @inner
    def impute(
        table: Pointer,
        by_component: Pointer,
        origin: Pointer,
        gaps: Gaps,
        i: int,
        means: Pointer,
        variances: Pointer,
        plan: Plan,
    ) -> None:
        breadth, step, first = plan.breadth, lanes(table), gaps.starts[i]
        m, columns = gaps.starts[i + 1] - first, gaps.columns + first
        _gather_shares(table, gaps, i, plan)
        for a in range(m):
            j = columns[a]
            fills = by_component + j * breadth if diagonal else gaps.fills + (first + a) * breadth
            mean = spread = 0.0
            for k in range(0, breadth, step):
                mean += total(load(gaps.shares + k, 0, 1, 1) * load(fills + k, 0, 1, 1))
            for k in range(0, breadth, step):
                gap, shares = load(fills + k, 0, 1, 1) - mean, load(gaps.shares + k, 0, 1, 1)
                spread += total(shares * gap * gap)
                if diagonal:
                    spread += total(shares * load(fills + (plan.width * breadth + k), 0, 1, 1))
            means[j], variances[j] = origin[j] + mean, spread
        for k in range(0, 0 if diagonal else breadth, step):
            _invert(by_component + k, gaps, first, m, m, plan)
            for a in range(m):
                entry = load(_entry(gaps, a, a), 0, 1, 1)
                variances[columns[a]] -= total(load(gaps.shares + k, 0, 1, 1) * entry)

    return impute
