"""Missing values: their distribution given the rest of their row, in each component.

With precision P, missing columns M and ``z = x - mean`` set to zero in M, they are normal with mean
``mean[M] - P[M, M]^-1 (P z)[M]`` and covariance ``P[M, M]^-1``. A row's marginal density is that of
the row filled with this mean, over their density at their mean. So the ordinary kernels do the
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


class MissingCells(NamedTuple):
    """A tile's missing cells, row by row, and the memory in which they are solved."""

    count: Pointer  # of the rows that have any
    rows: Pointer  # those rows
    starts: Pointer  # each one's first cell, and then the number of cells
    columns: Pointer  # of each cell
    places: Pointer  # its place in the tile
    fills: Pointer  # [cell, component]: its conditional mean
    corrections: Pointer  # [row in `rows`, component]: what to add to the filled row's log-density
    shares: Pointer  # [component]: one row's responsibilities
    vector: Pointer  # D + 1 registers
    system: Pointer  # a lower triangle of (D + 1) x (D + 1) registers


def pack_by_component(factors: np.ndarray, plan: Plan, models: Packed) -> None:
    """Fill ``models.by_component``, (B, layers, width, breadth), after the rest has been packed.

    The first layer is the means. For a dense scatter, row i of the precision follows in layer
    i + 1. For a diagonal one, the variances follow, and then what a NaN adds to a squared distance.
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
def carve_missing(indices: Pointer, memory: Pointer, plan: Plan) -> MissingCells:
    """Lay out one worker's `MissingCells`, in memory of the sizes from `layout.missing_memory`."""
    n, d, step = plan.tile_rows, plan.n_features, lanes(memory)
    solved = 0 if plan.scatter == DIAGONAL else 1
    fills, free = carve(memory, solved * n * d * plan.breadth)
    corrections, free = carve(free, solved * n * plan.breadth)
    shares, free = carve(free, plan.breadth)
    vector, free = carve(free, (d + 1) * step)
    system, free = carve(free, solved * (d + 1) * (d + 2) // 2 * step)
    count = indices + (n + plan.n_components)  # after what the moments use
    starts = count + (n + 2)
    columns = starts + (n + 2)
    places = columns + (n * d + 1)
    return MissingCells(
        count, count + 1, starts, columns, places, fills, corrections, shares, vector, system
    )


@inner
def list_missing(tile: Pointer, cells: MissingCells, n: int, plan: Plan) -> None:
    """List the NaN among ``n`` rows, without a branch."""
    n_rows = n_cells = cells.starts[0] = 0
    for t in range(n):
        for j in range(plan.n_features):
            cell = j * plan.pitch + t
            cells.columns[n_cells], cells.places[n_cells] = j, cell
            n_cells += tile[cell] != tile[cell]
        cells.rows[n_rows], cells.starts[n_rows + 1] = t, n_cells
        n_rows += n_cells > cells.starts[n_rows]
    cells.count[0] = n_rows


@inner
def _entry(cells: MissingCells, a: int, b: int) -> Pointer:
    """Return the register at row ``a`` and column ``b <= a`` of the system."""
    return cells.system + (a * (a + 1) // 2 + b) * lanes(cells.system)


@inner
def _invert(
    model: Pointer, cells: MissingCells, first: int, m: int, size: int, plan: Plan
) -> Block:
    """Sweep ``P[M, M]`` into minus its inverse, and return the log of its determinant.

    If ``size`` is ``m + 1``, a last row g is turned into ``P[M, M]^-1 g``.
    """
    step, columns, vector = lanes(model), cells.columns + first, cells.vector
    for a in range(m):
        row = model + (columns[a] + 1) * plan.width * plan.breadth
        for b in range(a + 1):
            store(_entry(cells, a, b), 0, load(row + columns[b] * plan.breadth, 0, 1, 1))
    log_determinant = zeros(model, 1, 1)
    for p in range(m):
        for a in range(size):
            store(vector + a * step, 0, load(_entry(cells, max(a, p), min(a, p)), 0, 1, 1))
        pivot = load(vector + p * step, 0, 1, 1)
        inverse = 1 / where_greater(pivot, 0, pivot, math.nan)
        if size > m:
            log_determinant = log_determinant + log(pivot)
        for a in range(size):
            ratio, row = load(vector + a * step, 0, 1, 1) * inverse, _entry(cells, a, 0)
            for b in range(0, (a + 1) * step if a != p else 0, step):
                store(row + b, 0, load(row + b, 0, 1, 1) - ratio * load(vector + b, 0, 1, 1))
            store(_entry(cells, max(a, p), min(a, p)), 0, ratio)
        store(_entry(cells, p, p), 0, 0 - inverse)
    return log_determinant


@inner
def solve_missing(tile: Pointer, by_component: Pointer, cells: MissingCells, plan: Plan) -> None:
    """Work out `MissingCells.fills` and `MissingCells.corrections`, for a dense scatter."""
    d, breadth, step = plan.n_features, plan.breadth, lanes(tile)
    zero = zeros(tile, 1, 1)
    for i in range(cells.count[0]):
        x, first = tile + cells.rows[i], cells.starts[i]
        m, columns = cells.starts[i + 1] - first, cells.columns + first
        for k in range(0, breadth, step):
            model = by_component + k
            for j in range(d):
                store(
                    cells.vector + j * step,
                    0,
                    x[j * plan.pitch] - load(model + j * breadth, 0, 1, 1),
                )
            for a in range(m):
                store(cells.vector + columns[a] * step, 0, zero)
            for a in range(m):
                row, g = model + (columns[a] + 1) * plan.width * breadth, zero
                for j in range(d):
                    z = load(cells.vector + j * step, 0, 1, 1)
                    g = fma(load(row + j * breadth, 0, 1, 1), z, g)
                store(_entry(cells, m, a), 0, g)
            store(_entry(cells, m, m), 0, zero)
            log_determinant = _invert(model, cells, first, m, m + 1, plan)
            store(cells.corrections + (i * breadth + k), 0, (m * _LOG_2_PI - log_determinant) * 0.5)
            for a in range(m):
                fill = load(model + columns[a] * breadth, 0, 1, 1) - load(
                    _entry(cells, m, a), 0, 1, 1
                )
                store(cells.fills + ((first + a) * breadth + k), 0, fill)


@inner
def fill_missing(tile: Pointer, cells: MissingCells, k: int, plan: Plan) -> None:
    """Write component ``k``'s conditional means into the tile."""
    for cell in range(cells.starts[cells.count[0]]):
        tile[cells.places[cell]] = cells.fills[cell * plan.breadth + k]


@inner
def correct_densities(table: Pointer, cells: MissingCells, k: int, plan: Plan) -> None:
    """Turn component ``k``'s log-densities of filled rows into marginal ones."""
    row = table + k * plan.pitch
    for i in range(cells.count[0]):
        row[cells.rows[i]] += cells.corrections[i * plan.breadth + k]


@inner
def _gather_shares(table: Pointer, cells: MissingCells, i: int, plan: Plan) -> None:
    for k in range(plan.n_components):
        cells.shares[k] = table[k * plan.pitch + cells.rows[i]]


@inner
def add_conditional_covariances(
    table: Pointer, by_component: Pointer, cells: MissingCells, sums: Pointer, plan: Plan
) -> None:
    """Add what filling took out of the moments to ``sums[i, j <= i, component]``.

    The inverses are worked out again, since keeping a tile's would take D times the memory.
    """
    breadth = plan.breadth
    for i in range(cells.count[0]):
        first = cells.starts[i]
        m, columns = cells.starts[i + 1] - first, cells.columns + first
        _gather_shares(table, cells, i, plan)
        for k in range(0, breadth, lanes(table)):
            minus_shares = 0 - load(cells.shares + k, 0, 1, 1)
            _invert(by_component + k, cells, first, m, m, plan)
            for a in range(m):
                row = sums + (columns[a] * plan.n_features * breadth + k)
                for b in range(a + 1):
                    entry = load(_entry(cells, a, b), 0, 1, 1)
                    add_to(row + columns[b] * breadth, 0, minus_shares * entry)


def imputation(diagonal: bool) -> Callable[..., None]:
    """Return the kernel that writes the mean and variance of one row's missing values."""

    @inner
    def impute(
        table: Pointer,
        by_component: Pointer,
        origin: Pointer,
        cells: MissingCells,
        i: int,
        means: Pointer,
        variances: Pointer,
        plan: Plan,
    ) -> None:
        breadth, step, first = plan.breadth, lanes(table), cells.starts[i]
        m, columns = cells.starts[i + 1] - first, cells.columns + first
        _gather_shares(table, cells, i, plan)
        for a in range(m):
            j = columns[a]
            fills = by_component + j * breadth if diagonal else cells.fills + (first + a) * breadth
            mean = spread = 0.0
            for k in range(0, breadth, step):
                mean += total(load(cells.shares + k, 0, 1, 1) * load(fills + k, 0, 1, 1))
            for k in range(0, breadth, step):
                gap, shares = load(fills + k, 0, 1, 1) - mean, load(cells.shares + k, 0, 1, 1)
                spread += total(shares * gap * gap)
                if diagonal:
                    spread += total(shares * load(fills + (plan.width * breadth + k), 0, 1, 1))
            means[j], variances[j] = origin[j] + mean, spread
        for k in range(0, 0 if diagonal else breadth, step):
            _invert(by_component + k, cells, first, m, m, plan)
            for a in range(m):
                entry = load(_entry(cells, a, a), 0, 1, 1)
                variances[columns[a]] -= total(load(cells.shares + k, 0, 1, 1) * entry)

    return impute
