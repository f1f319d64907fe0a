"""What the CUDA sweep takes, which build of it a problem gets, and how its rows are cut up."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numba.core import config

from fastgmm.kernels.layout import (
    COUNTS,
    DIAGONAL,
    FULL,
    POOLED,
    Job,
    Plan,
    moments_size,
    triangle_size,
)
from fastgmm.kernels.simd.host import round_up

SIMULATED = bool(getattr(config, "ENABLE_CUDASIM", False))
THREADS = 64 if SIMULATED else 256  # in a block; the simulator starts a Python thread for each
WARP, QUAD = 32, 4
WARPS, QUADS = THREADS // WARP, THREADS // QUAD
STRIP_ROWS = 1 if SIMULATED else 4  # rows whose distances a thread takes together
STRIP = STRIP_ROWS * WARP
SIDE = 8  # features in one operand of the tensor cores

_VECTOR_BYTES = 16
_RESERVED_SHARED = 1024  # bytes that the driver takes for each block
_WORKSPACE_SHARE = 8  # the workers together take at most this part of the device's memory


class Limits(NamedTuple):
    """What a device has."""

    processors: int
    shared_bytes: int  # of each processor
    memory_bytes: int


class Variant(NamedTuple):
    """All that is compiled into a sweep. Other sizes are arguments, so builds are few."""

    dtype: np.dtype
    scatter: int
    isotropic: bool
    vector: int  # features that a thread loads at once
    panel: int  # blocks of SIDE features that are whitened together; 0 without the tensor cores
    shared: bool  # whether a tile lies in shared memory
    residents: int  # blocks on each processor, which limits their registers

    @property
    def by_row(self) -> bool:
        """Whether a tile holds whole rows, which suits skipping some, and not planes of vectors."""
        return self.scatter == FULL and self.panel > 0

    @property
    def square(self) -> int:
        """The side of the part of a scatter that one warp sums, in blocks of SIDE features."""
        return min(self.panel, 4)


class Rows(NamedTuple):
    """A matrix on the device, with strides in elements. One of its two addresses is null."""

    singles: Any
    doubles: Any
    weights: Any  # float64, or null
    n_rows: int
    row_stride: int
    column_stride: int


class Models(NamedTuple):
    """The addresses of the arrays of `Packed`."""

    origins: Any
    means: Any
    centres: Any
    factors: Any
    coefficients: Any
    shifts: Any


class Results(NamedTuple):
    """The addresses of the arrays of `Outputs`. A null one is not wanted."""

    labels: Any
    confidences: Any
    log_densities: Any
    components: Any


class Tiling(NamedTuple):
    """Sizes and switches of one launch. Each block of threads is a worker on one model."""

    assignment: int
    moments: int
    n_features: int
    n_components: int
    width: int
    height: int
    factor_size: int
    sums_size: int
    workers: int  # for each model
    worker_rows: int
    tile_rows: int
    pitch: int  # between a tile's rows if it holds whole ones, or else between its planes
    table_pitch: int  # between components, in the table of distances and in the lists of rows
    tile_size: int
    scratch_size: int  # of one worker
    strip_bits: int  # log2 of the warps that whiten other rows for the same component
    quad_splits: int  # quads that share the rows of one piece of the moments ...
    warp_splits: int  # ... and warps that do; both are powers of two
    copies: int  # of each worker's sums, so that no two threads add to one value


def _floor_power(value: int) -> int:
    return 1 << max(value, 1).bit_length() - 1


def _features_together(dtype: np.dtype, scatter: int, d: int) -> tuple[int, int]:
    """Return a variant's vector and its panel."""
    vector = 2 if d <= 2 else _VECTOR_BYTES // dtype.itemsize
    if scatter == DIAGONAL:
        return vector, 0
    if scatter == FULL and d <= 4:  # the tensor cores would mostly multiply padding
        return round_up(d, 2), 0
    panel = 1 if d <= SIDE else 2 if d <= 2 * SIDE else 4 if d <= 4 * SIDE else 8
    return _VECTOR_BYTES // dtype.itemsize, panel


def make_plan(job: Job) -> Plan:
    """Lay out the models and the sums, which the host packs and centres as it does its own."""
    dtype, scatter, isotropic, assignment, moments, _, d, k = job
    vector, panel = _features_together(dtype, scatter, d)
    width = round_up(d, SIDE * min(panel, 4) or vector)
    triangle = (panel, SIDE) if panel else (1, vector)
    return Plan(
        scatter=scatter,
        isotropic=int(isotropic),
        assignment=assignment,
        moments=int(moments),
        missing=0,
        n_features=d,
        n_components=k,
        width=width,
        height=round_up(k, QUAD),
        panel=triangle[0],
        entry_side=triangle[1],
        factor_size=width if scatter == DIAGONAL else triangle_size(d, *triangle),
        sums_size=COUNTS + moments * moments_size(scatter, width, k),
    )


def _tile_memory(variant: Variant, plan: Plan, tile_rows: int) -> tuple[int, int, int, int]:
    """Return a tile's pitch, its table's, its size and the whole scratch's, in elements.

    The pitches spread the reads of a warp over all banks of shared memory.
    """
    if variant.by_row:
        pitch, table_pitch = (plan.width // SIDE | 1) * SIDE, tile_rows + SIDE
        tile_size = tile_rows * pitch
    else:
        pitch, table_pitch = (tile_rows + QUAD) * variant.vector, tile_rows + 1
        tile_size = plan.width // variant.vector * pitch
    table_size = plan.height * table_pitch
    lists = variant.by_row * table_size * 2 // variant.dtype.itemsize
    total = (1 + (plan.scatter == POOLED)) * tile_size + table_size + lists
    return pitch, table_pitch, tile_size, round_up(total, WARP)


def _choose_tile(plan: Plan, dtype: np.dtype, limits: Limits) -> tuple[Variant, int]:
    """Return the build for a plan, and the rows of its tiles."""
    vector, panel = _features_together(dtype, plan.scatter, plan.n_features)
    is_heavy = dtype.itemsize == 8 and (panel >= 4 or (plan.scatter == FULL and vector == 4))
    residents = 1 if is_heavy else 2
    variant = Variant(dtype, plan.scatter, bool(plan.isotropic), vector, panel, True, residents)
    # Each tile adds to all the float64 sums, so it must be long if they are many.
    least = round_up(8 * plan.n_features if variant.by_row else 1, STRIP)
    room = (limits.shared_bytes // residents - _RESERVED_SHARED) // dtype.itemsize
    for tile_rows in 16 * STRIP, 8 * STRIP, 4 * STRIP, 2 * STRIP, STRIP:
        if tile_rows >= least and _tile_memory(variant, plan, tile_rows)[3] <= room:
            return variant, tile_rows
    return variant._replace(shared=False), min(max(least, 2 * STRIP), 4096)


@lru_cache(maxsize=256)
def make_tiling(
    plan: Plan, dtype: np.dtype, n_models: int, n_rows: int, limits: Limits
) -> tuple[Variant, Tiling]:
    """Share ``n_rows`` among workers. It follows from the problem and the kind of device alone."""
    variant, tile_rows = _choose_tile(plan, dtype, limits)
    pitch, table_pitch, tile_size, scratch_size = _tile_memory(variant, plan, tile_rows)
    k, quad_splits, warp_splits = plan.n_components, 1, 1
    if plan.moments and not variant.by_row:
        pieces = plan.height // QUAD * -(-plan.n_features // variant.vector)
        quad_splits = _floor_power(min(QUADS // pieces, STRIP // QUAD))
    if plan.moments and variant.panel:
        squares = plan.width // (SIDE * variant.square)
        pieces = squares * (squares + 1) // 2 * (k if variant.by_row else 1)
        warp_splits = _floor_power(WARPS // pieces)
    copies = max(quad_splits, warp_splits)

    worker_bytes = 8 * copies * plan.sums_size + dtype.itemsize * scratch_size
    affordable = limits.memory_bytes // _WORKSPACE_SHARE // worker_bytes
    workers = max(min(limits.processors * variant.residents, affordable) // n_models, 1)
    worker_rows = round_up(-(-n_rows // workers), STRIP)
    # Warps share rows among components, so that wide rows stay in the cache while they are read.
    strips = STRIP // WARP if variant.by_row and k % 2 == 0 else WARPS
    return variant, Tiling(
        assignment=plan.assignment,
        moments=plan.moments,
        n_features=plan.n_features,
        n_components=k,
        width=plan.width,
        height=plan.height,
        factor_size=plan.factor_size,
        sums_size=plan.sums_size,
        workers=-(-n_rows // worker_rows),
        worker_rows=worker_rows,
        tile_rows=tile_rows,
        pitch=pitch,
        table_pitch=table_pitch,
        tile_size=tile_size,
        scratch_size=scratch_size,
        strip_bits=strips.bit_length() - 1,
        quad_splits=quad_splits,
        warp_splits=warp_splits,
        copies=copies,
    )
