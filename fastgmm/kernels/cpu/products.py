"""The two matrix-product micro-kernels. Both add to float64 rows that are ``width`` apart."""

from collections.abc import Callable

from fastgmm.kernels.runtime.compiler import inner
from fastgmm.kernels.simd.blocks import (
    add_to,
    add_totals,
    flip,
    fma,
    lanes,
    load,
    load_scalars,
    zeros,
)
from fastgmm.kernels.simd.host import PANEL, PRODUCT_COLUMNS, PRODUCT_ROWS
from fastgmm.kernels.simd.pointer import Pointer


@inner
def add_dot_products(
    a: Pointer, b: Pointer, pitch: int, n: int, columns: int, out: Pointer, width: int
) -> None:
    """``out[i, j] += sum(a[i, t] * b[j, t] for t < n)``, for ``i < PANEL`` and ``j < columns``."""
    for j in range(0, columns, PRODUCT_COLUMNS):
        sums = zeros(a, PANEL, PRODUCT_COLUMNS)
        for t in range(0, n, lanes(a)):
            right = load(b + (j * pitch + t), pitch, PRODUCT_COLUMNS, 1)
            sums = fma(load(a + t, pitch, PANEL, 1), flip(right), sums)
        add_totals(out + j, width, sums, False)


def _outer_products(registers: int) -> Callable[..., None]:
    @inner
    def outer_products(
        a: Pointer, b: Pointer, pitch: int, n: int, out: Pointer, width: int
    ) -> None:
        """``out[i, j] += sum(a[t, i] * b[t, j] for t < n)``, for ``i < PRODUCT_ROWS``."""
        sums = zeros(a, PRODUCT_ROWS, registers)
        for t in range(n):
            right = load(b + t * pitch, 0, 1, registers)
            sums = fma(load_scalars(a + t * pitch, 1, PRODUCT_ROWS), right, sums)
        add_to(out, width, sums)

    return outer_products


add_narrow_products = _outer_products(1)  # j spans one register
add_wide_products = _outer_products(2)  # j spans two
