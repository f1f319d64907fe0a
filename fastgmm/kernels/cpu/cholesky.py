"""From many covariance matrices to their inverse Cholesky factors, and on to precisions.

LAPACK's results change with its thread count, its threads compete with ours, and calling it for
each small matrix costs more than the arithmetic.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types

from fastgmm.kernels.cpu.products import add_wide_products
from fastgmm.kernels.runtime.compiler import array_type, kernel
from fastgmm.kernels.runtime.threads import one_thread, run_tasks
from fastgmm.kernels.simd.blocks import fma, lanes, load, store
from fastgmm.kernels.simd.host import PRODUCT_ROWS, lanes_of, round_up
from fastgmm.kernels.simd.pointer import carve, pointer

_OPERATIONS_PER_CALL = 10**9  # so that Ctrl-C is heard between calls
_OPERATIONS_PER_THREAD = 3 * 10**7  # fewer do not pay for starting one


@kernel()
def cholesky_kernel() -> tuple[Callable[..., int], Any]:
    """Build the function that runs a range of (matrix, panel) steps, and counts bad pivots."""

    def cholesky(
        matrices: np.ndarray,
        factors: np.ndarray,
        memory: np.ndarray,
        width: int,
        begin: int,
        end: int,
    ) -> int:
        # Elimination turns the rows of [A | I] into those of [L^T | L^-1], a panel at a time.
        # Rows start negated, so that the micro-kernel can add to them.
        d, panels, pitch = matrices.shape[2], width // PRODUCT_ROWS, memory.shape[1]
        work, _ = carve(pointer(memory), width * pitch)
        step, failures = lanes(work), 0
        for task in range(begin, end):
            at, top = task // panels * d * d, task % panels * PRODUCT_ROWS
            panel, bottom = work + top * pitch, min(top + PRODUCT_ROWS, d)
            right = width + top + PRODUCT_ROWS
            for i in range(top, bottom):
                row = work + i * pitch
                for j in range(pitch):
                    row[j] = 0.0
                for j in range(i, d):
                    row[j] = -pointer(matrices)[at + i * d + j]
                row[width + i] = -1.0
            for j in range(top, width + top if top else 0, 2 * step):
                above = work + max(j - width, 0) * pitch  # earlier rows of L^-1 are zero here
                count = top - max(j - width, 0)
                add_wide_products(above + top, above + j, pitch, count, panel + j, pitch)
            for i in range(top, bottom):
                row = work + i * pitch
                pivot = -row[i]
                for p in range(top, i):
                    pivot -= work[p * pitch + i] * work[p * pitch + i]
                failures += not 0 < pivot < math.inf
                scale = -1 / math.sqrt(pivot) if 0 < pivot < math.inf else math.nan
                for j in range(top, right, step):
                    values = load(row + j, 0, 1, 1)
                    for p in range(top, i):
                        values = fma(
                            work[p * pitch + i], load(work + (p * pitch + j), 0, 1, 1), values
                        )
                    store(row + j, 0, values * scale)
                for j in range(d):
                    pointer(factors)[at + i * d + j] = row[width + j] if j <= i else 0.0
        return failures

    writable = array_type(float, 4, readonly=False), array_type(float, 2, readonly=False)
    return cholesky, (array_type(float, 4), *writable, *[types.intp] * 3)


def _factorise(matrices: np.ndarray, factors: np.ndarray, some: range) -> int:
    """Write the factors of some of the matrices, and count the bad pivots."""
    width = round_up(matrices.shape[2], PRODUCT_ROWS)
    memory, panels = np.zeros((width + 1, 2 * width + 8)), width // PRODUCT_ROWS
    stride, end = max(_OPERATIONS_PER_CALL // (PRODUCT_ROWS * width * width), 1), some.stop * panels
    failures = 0
    for begin in range(some.start * panels, end, stride):
        failures += cholesky_kernel()(
            matrices, factors, memory, width, begin, min(begin + stride, end)
        )
    return failures


def inverse_cholesky(
    matrices: np.ndarray, threads: Callable[[], int] = one_thread
) -> tuple[np.ndarray, bool]:
    """Return ``L^-1`` for each ``L L^T`` in a (B, C, D, D) array, and whether all exist.

    The factor of a matrix that is not positive definite contains NaN.
    """
    n_models, n_matrices, d, _ = matrices.shape
    count, factors = n_models * n_matrices, np.empty(matrices.shape)
    shares = min(count, count * d**3 // _OPERATIONS_PER_THREAD)
    if shares < 2 or (shares := min(shares, threads())) < 2:
        return factors, not _factorise(matrices, factors, range(count))
    parts = [range(i * count // shares, (i + 1) * count // shares) for i in range(shares)]
    failures: list[int] = []
    run_tasks(lambda part: failures.append(_factorise(matrices, factors, part)), parts, shares)
    return factors, not sum(failures)


@kernel()
def gram_kernel() -> tuple[Callable[..., None], Any]:
    """Build the function that adds rows ``begin`` to ``end`` of ``F^T F``, for padded F."""

    def gram(factors: np.ndarray, out: np.ndarray, begin: int, end: int) -> None:
        width = factors.shape[1]
        for row in range(begin, end, PRODUCT_ROWS):
            i = row % width
            matrix = pointer(factors) + (row - i) * width
            for j in range(0, width, 2 * lanes(matrix)):
                top = max(i, j)  # above this row, one of the two columns is zero
                below, target = matrix + top * width, pointer(out) + (row * width + j)
                add_wide_products(below + i, below + j, width, width - top, target, width)

    return gram, (
        array_type(float, 3),
        array_type(float, 3, readonly=False),
        types.intp,
        types.intp,
    )


def triangular_gram(factors: np.ndarray) -> np.ndarray:
    """Return ``F^T F`` for each lower-triangular F in a (B, C, D, D) array."""
    d = factors.shape[-1]
    width = round_up(d, max(PRODUCT_ROWS, 2 * lanes_of(factors.dtype)))
    padded = np.zeros((factors.size // d**2, width, width))
    padded[:, :d, :d] = factors.reshape(-1, d, d)
    out, n_rows = np.zeros(padded.shape), len(padded) * width
    stride = round_up(1 + _OPERATIONS_PER_CALL // width**2, PRODUCT_ROWS)
    for begin in range(0, n_rows, stride):
        gram_kernel()(padded, out, begin, min(begin + stride, n_rows))
    return np.ascontiguousarray(out[:, :d, :d]).reshape(factors.shape)
