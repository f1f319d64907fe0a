"""Mahalanobis distances from a tile's rows to every component.

Each kernel writes ``out[k * pitch + t] = offset[k] + gain[k] * distance**2`` for ``n`` rows, a
whole number of strips. The mean is subtracted before anything is multiplied, so a component far
from the origin loses no digits.
"""

from collections.abc import Callable

from fastgmm.kernels.layout import DISTANCE_BLOCK, Plan
from fastgmm.kernels.runtime.compiler import inner
from fastgmm.kernels.simd.blocks import (
    first_row,
    fma,
    lanes,
    load,
    load_scalars,
    roll,
    store,
    where_nan,
    zeros,
)
from fastgmm.kernels.simd.host import PANEL, STRIP
from fastgmm.kernels.simd.pointer import Pointer


def axis_aligned(scaled: bool, missing: bool) -> Callable[..., None]:
    """Return the kernel for Euclidean distances, or for ones that are ``scaled`` by feature.

    With ``missing``, a NaN adds its ``missing_terms[feature, component]``.
    """

    @inner
    def sum_squares(
        tile: Pointer,
        means: Pointer,
        scales: Pointer,
        missing_terms: Pointer,
        gains: Pointer,
        out: Pointer,
        n: int,
        plan: Plan,
    ) -> None:
        width, pitch = plan.width, plan.pitch
        for t in range(0, n, STRIP * lanes(tile)):
            for start in range(0, plan.n_features, DISTANCE_BLOCK):
                stop = min(start + DISTANCE_BLOCK, plan.n_features)
                for k in range(0, plan.height, 2):
                    cells = out + (k * pitch + t)
                    squares = load(cells, pitch, 2, STRIP) if start else zeros(tile, 2, STRIP)
                    for j in range(start, stop):
                        x = load(tile + (j * pitch + t), 0, 1, STRIP)
                        z = x - load_scalars(means + (k * width + j), width, 2)
                        if scaled:
                            z = z * load_scalars(scales + (k * width + j), width, 2)
                        if missing:
                            term = load_scalars(missing_terms + (j * plan.breadth + k), 1, 2)
                            squares = where_nan(x, squares + term, fma(z, z, squares))
                        else:
                            squares = fma(z, z, squares)
                    if stop == plan.n_features:
                        offset = load_scalars(gains + (plan.height + k), 1, 2)
                        squares = fma(squares, load_scalars(gains + k, 1, 2), offset)
                    store(cells, pitch, squares)

    return sum_squares


def triangular(keep_coordinates: bool) -> Callable[..., None]:
    """Return the kernel for dense factors. With ``keep_coordinates`` it writes ``factor x``."""

    @inner
    def multiply(
        tile: Pointer,
        means: Pointer,
        factors: Pointer,
        gains: Pointer,
        out: Pointer,
        centred: Pointer,
        components: tuple[int, int],
        n: int,
        plan: Plan,
    ) -> None:
        """Compute ``y = factor (x - mean)`` for a range of components, PANEL coordinates at a time.

        The factor is lower triangular, and stored in the order in which it is read. The panel
        that is not full comes first, where it costs least.
        """
        d, pitch, strip = plan.n_features, plan.pitch, STRIP * lanes(tile)
        for t in range(0, n, strip):
            for k in range(components[0], components[1]):
                mean, factor = means + k * plan.width, factors + k * plan.factor_size
                squares = zeros(tile, 1, STRIP)
                for start in range(-(-d % PANEL), d, PANEL):
                    y = zeros(tile, PANEL, STRIP)
                    for i in range(start):
                        z = load(centred + i * strip, 0, 1, STRIP)
                        y = fma(load_scalars(factor, 1, PANEL), z, y)
                        factor = factor + PANEL
                    # Each step finishes the first row of y. Once this loop is unrolled, LLVM
                    # drops the products on finished rows, which leaves just the triangle.
                    for step in range(PANEL):
                        j = start + step
                        if j >= 0:
                            z = load(tile + (j * pitch + t), 0, 1, STRIP)
                            if not keep_coordinates:
                                z = z - mean[j]
                            if start + PANEL < d:
                                store(centred + j * strip, 0, z)
                            y = fma(load_scalars(factor, 1, PANEL), z, y)
                            factor = factor + PANEL
                            if keep_coordinates:
                                store(out + (j * pitch + t), 0, first_row(y))
                            else:
                                squares = fma(first_row(y), first_row(y), squares)
                        y = roll(y)
                if not keep_coordinates:
                    store(out + (k * pitch + t), 0, fma(squares, gains[k], gains[plan.height + k]))

    return multiply
