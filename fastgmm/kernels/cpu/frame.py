"""The frame: all that the stages of one worker share while it takes a block of rows."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import from_dtype, types

from fastgmm.kernels.layout import Outputs, Plan, Rows, sweep_types
from fastgmm.kernels.simd.pointer import Pointer, PointerType, unboxer


class Frame(NamedTuple):
    """The rows, one model and the worker's memory."""

    rows: Rows
    out: Outputs
    plan: Plan
    # The model, as in `Packed`.
    origin: Pointer
    means: Pointer
    centres: Pointer
    factors: Pointer
    gains: Pointer
    by_component: Pointer
    # The tile, [feature, row], and two working copies of it.
    tile: Pointer
    centred: Pointer
    weighted: Pointer
    # The same three as [row, feature].
    row_tile: Pointer
    row_centred: Pointer
    row_weighted: Pointer
    table: Pointer  # [component, row]: weighted log-densities, and then responsibilities
    weights: Pointer  # [row]
    scales: Pointer  # [row]: what turns the table into weight times responsibility
    per_row: Pointer  # [row]: labels, and then log-densities
    spare: Pointer  # the rest of the worker's memory, for a stage to lay out
    indices: Pointer  # the worker's integers
    sums: Pointer  # the block's, in float64
    shift: float  # of the model's log-densities
    first_row: int  # of the block
    is_shifted: bool  # whether the origin is other than zero


def frame_type(dtype: np.dtype) -> Any:
    """Return Numba's type for `Frame`."""
    rows, _, plan, outputs, _ = sweep_types(dtype)
    values, others = PointerType(from_dtype(dtype)), map(PointerType, (types.intp, types.float64))
    scalars = types.float64, types.intp, types.boolean
    return types.NamedTuple([rows, outputs, plan, *[values] * 17, *others, *scalars], Frame)


def frame_reader(dtype: np.dtype) -> Callable[[int], Frame]:
    """Return the function with which a stage reads the frame at an address."""
    return unboxer(frame_type(dtype))
