"""What a sweep over rows takes and gives, and how its work is cut into tiles and blocks."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numba import types

from fastgmm.kernels.runtime.compiler import array_type
from fastgmm.kernels.simd.host import CACHE_LINE, PANEL, PRODUCT_ROWS, STRIP, lanes_of, round_up

# Shapes of scatter: D values per component, D x D per component, or D x D for all of them.
DIAGONAL, FULL, POOLED = range(3)
# What a sweep makes of the distances: responsibilities, the best component alone, or nothing.
SOFT, HARD, DISTANCES = range(3)
# A block's sums start with these two, and go on with its moments.
LOG_LIKELIHOOD, ENTROPY, COUNTS = range(3)

# Elements between two threads' memory. Within a page of 4 kB, prefetching would make them share it.
GAP = 512
FEATURE_BLOCK = 8  # features of a tile that stay in L1 while all components take their moments
DISTANCE_BLOCK = 64  # and those of a strip, while all components take their distances
ROW_BATCH = 96  # rows per outer product, few enough for one operand to stay in L1


class Rows(NamedTuple):
    """A matrix in flat memory: cell (i, j) is ``values[i * row_stride + j * column_stride]``.

    If ``columns`` is not empty, it is ``values[i + columns[j]]`` instead.
    """

    values: np.ndarray
    weights: np.ndarray  # (n_rows,), or empty
    n_rows: int
    row_stride: int
    column_stride: int
    columns: np.ndarray
    bounds: np.ndarray  # (B, 2): where each model's own rows start and stop, or empty


class Packed(NamedTuple):
    """B models in the working precision, padded and ordered for the kernels.

    A component's log-density is ``shift + offset + gain * |factor (x - origin - mean)|**2``.
    """

    origins: np.ndarray  # (B, width)
    means: np.ndarray  # (B, height, width); already whitened if the scatter is pooled
    centres: np.ndarray  # (B, height, width), about which moments are taken
    factors: np.ndarray  # (B, matrices * factor_size)
    coefficients: np.ndarray  # (B, 2, height): gains and offsets
    by_component: np.ndarray  # what `cpu/missing.py` needs, or empty
    shifts: np.ndarray  # (B,), float64


class Outputs(NamedTuple):
    """Per-row results under a single model. An empty array is not wanted."""

    labels: np.ndarray  # (n_rows,)
    confidences: np.ndarray  # (n_rows,): the responsibility of the best component
    log_densities: np.ndarray  # (n_rows,)
    components: np.ndarray  # (n_rows, K): responsibilities, or distances
    imputed: np.ndarray  # (n_rows, D): conditional means, written to missing cells only ...
    variances: np.ndarray  # ... and, wanted with them, conditional variances


class Workspace(NamedTuple):
    """Memory for one wave of blocks."""

    sums: np.ndarray  # (blocks, B, size), float64
    scratch: np.ndarray  # (workers, scratch_size), zero at first
    indices: np.ndarray  # the next task, then each worker's lists of rows and missing cells
    stages: np.ndarray  # their addresses, in order


class Job(NamedTuple):
    """What a sweep is asked to do, on any device."""

    dtype: np.dtype
    scatter: int
    isotropic: bool
    assignment: int
    moments: bool
    missing: bool
    n_features: int
    n_components: int


class Plan(NamedTuple):
    """Sizes and switches of a sweep. They follow from the problem alone, never from threads."""

    scatter: int
    isotropic: int  # one scale per component, folded into its gain
    assignment: int
    moments: int  # whether to accumulate them
    missing: int  # whether NaN is a missing value
    n_features: int
    n_components: int
    width: int  # n_features, padded
    height: int  # n_components, padded
    panel: int  # entries of a triangular factor's column that are read together ...
    entry_side: int  # ... each of which is a square of this side
    factor_size: int
    sums_size: int
    # The rest is for the CPU's workers alone.
    breadth: int = 0  # n_components, padded to whole registers
    wide_rows: int = 0  # whether rows are never transposed; see `wide_rows.py`
    unscored: int = 0  # a lone component's hard moments need no distances
    tile_rows: int = 0
    pitch: int = 0  # distance between a tile's features
    row_pitch: int = 0  # distance between rows, in the tile's row-major copy
    sparse_rows: int = 0  # a component with fewer rows in a tile takes its moments row by row
    block_rows: int = 0
    missing_sums: int = 0  # where missing values' conditional covariances start in a block's sums
    sums_used: int = 0  # the rest of sums_size keeps threads apart
    scratch_size: int = 0
    indices_size: int = 0
    row_cost: int = 0  # rough nanoseconds per 1,000 rows


def triangle_size(d: int, panel: int, entry_side: int) -> int:
    """Return the memory of a packed triangular factor."""
    side = panel * entry_side
    panels = -(-d // side)
    return side * side * panels * (panels + 1) // 2


def _second_moments(scatter: int, width: int, k: int) -> int:
    return {DIAGONAL: k * width, FULL: k * width**2, POOLED: width**2}[scatter]


def moments_size(scatter: int, width: int, k: int) -> int:
    """Return the memory of the counts, the first moments and the second ones."""
    return k + k * width + _second_moments(scatter, width, k)


def _odd_lines(count: int, dtype: np.dtype) -> int:
    """Pad to an odd number of cache lines, so that strided reads use every cache set."""
    line = CACHE_LINE // dtype.itemsize
    return (-(-count // line) | 1) * line


def _sparse_share(scatter: int, d: int, lanes: int) -> float:
    """Return the share of a tile's rows at which the two forms of moments cost the same."""
    registers = -(-d // lanes)
    if scatter == FULL:
        by_column = d * (d + 10) / 3.2 / lanes
        by_row = registers * (registers + 1) * lanes / 4 + 3 * registers + 14
    else:
        by_column, by_row = 1.5 * d / lanes, 2 * registers + registers % STRIP + 8
    share = by_column / by_row
    return share if share > 0.2 and d > PANEL and scatter != POOLED else 0.0


def missing_memory(
    scatter: int, tile_rows: int, d: int, breadth: int, lanes: int
) -> tuple[int, int]:
    """Return the indices and the values that `missing.carve_missing` lays out."""
    solved = tile_rows * (d + 1) * breadth + (d + 1) * (d + 2) // 2 * lanes
    values = (scatter != DIAGONAL) * solved + breadth + (d + 1) * lanes + 2 * CACHE_LINE
    return 2 * tile_rows * (d + 1) + 6, values


@lru_cache(maxsize=256)
def make_plan(job: Job, row_major: bool, n_rows: int) -> Plan:
    """Lay out a sweep over ``n_rows`` rows on the CPU."""
    dtype, scatter, isotropic, assignment, moments, missing, d, k = job
    lanes = lanes_of(dtype)
    strip = STRIP * lanes
    share = _sparse_share(scatter, d, lanes) if moments and not missing else 0.0
    wide_rows = row_major and scatter == DIAGONAL and not missing and d >= 128 and k <= 6
    share = 2.0 if wide_rows else share  # every component takes its moments row by row
    width = round_up(d, max(lanes, PRODUCT_ROWS) if share else PANEL)
    height, breadth = round_up(k, 2), round_up(k, lanes)
    solves = missing and scatter != DIAGONAL
    second_moments = _second_moments(scatter, width, k)
    operations = (
        second_moments + k * (2 * d + 30) + 8 * d + solves * breadth * d * d * (2 + d // 32)
    )
    row_cost = 200 * operations // lanes

    # Blocks are the unit of parallel work and of summation order. They are long enough to pay for
    # folding their sums, and short enough (0.2 s) for Ctrl-C to be heard between waves.
    n_blocks = 64 if n_rows >= 2**17 else 16 if second_moments < 2**17 else 8
    block_rows = min(max(-(-n_rows // n_blocks), 512), 2**14)
    block_rows = round_up(max(min(block_rows, n_rows, 2 * 10**11 // row_cost), 1), strip)
    # Long tiles spread the cost of adding to the float64 sums; the limit keeps them in L2.
    wanted = {DIAGONAL: 24, FULL: 48, POOLED: 24}[scatter] * lanes if moments else 2 * strip
    per_row = breadth * (1 + d // 8) if solves else max(height, (scatter != FULL) * min(d, 512))
    per_row = 2 * d if wide_rows else per_row
    longest = max(min(wanted, 2**19 // dtype.itemsize // per_row), strip)
    tile_rows = round_up(-(-block_rows // -(-block_rows // longest)), strip)

    pitch, row_pitch = _odd_lines(tile_rows, dtype), _odd_lines(width, dtype)
    tiles = (3 * width + height + 4) * pitch + (tile_rows + 2 * ROW_BATCH) * row_pitch * bool(share)
    missing_indices, missing_values = (
        missing_memory(scatter, tile_rows, d, breadth, lanes) if missing else (0, 0)
    )
    missing_sums = COUNTS + moments * moments_size(scatter, width, k)
    sums_used = missing_sums + moments * solves * d * d * breadth
    return Plan(
        scatter=scatter,
        isotropic=int(isotropic),
        assignment=assignment,
        moments=int(moments),
        missing=int(missing),
        n_features=d,
        n_components=k,
        width=width,
        height=height,
        breadth=breadth,
        panel=PANEL,
        entry_side=1,
        factor_size=width if scatter == DIAGONAL else triangle_size(d, PANEL, 1),
        wide_rows=int(wide_rows),
        unscored=int(k == 1 and moments and assignment == HARD and not wide_rows),
        tile_rows=tile_rows,
        pitch=pitch,
        row_pitch=row_pitch,
        sparse_rows=int(share * tile_rows),
        block_rows=block_rows,
        missing_sums=missing_sums,
        sums_used=sums_used,
        sums_size=sums_used + GAP * (n_rows > block_rows),
        scratch_size=tiles + missing_values + 4 * CACHE_LINE + 2 * GAP,
        indices_size=tile_rows + k + missing_indices + GAP,
        row_cost=row_cost,
    )


PLAN_TYPE = types.NamedUniTuple(types.intp, len(Plan._fields), Plan)


def packed_type(dtype: np.dtype) -> Any:
    """Return Numba's type for `Packed`."""
    arrays = [array_type(dtype, ndim, readonly=False) for ndim in (2, 3, 3, 2, 3, 4)]
    return types.NamedTuple([*arrays, array_type(float, readonly=False)], Packed)


def sweep_types(dtype: np.dtype) -> tuple[Any, ...]:
    """Return Numba's types for `Rows`, `Packed`, `Plan`, `Outputs` and `Workspace`."""

    def writable(kind: Any, *arrays: tuple[Any, int]) -> Any:
        return types.NamedTuple([array_type(*array, readonly=False) for array in arrays], kind)

    return (
        types.NamedTuple(
            [array_type(dtype)] * 2 + [types.intp] * 3 + [array_type(np.intp, n) for n in (1, 2)],
            Rows,
        ),
        packed_type(dtype),
        PLAN_TYPE,
        writable(Outputs, (np.intp, 1), *[(dtype, 1)] * 2, *[(dtype, 2)] * 3),
        writable(Workspace, (float, 3), (dtype, 2), *[(np.intp, 1)] * 2),
    )
