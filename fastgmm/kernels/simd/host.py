"""The target CPU's vector unit, and the register-block sizes that follow from it."""

import platform

import numpy as np
from numba.core import codegen, config

# Numba's own view of the target, so NUMBA_CPU_NAME and NUMBA_CPU_FEATURES are obeyed.
_FEATURES = getattr(config, "CPU_FEATURES", None)
_ENABLED = (codegen.get_host_cpu_features() if _FEATURES is None else _FEATURES).split(",")

REGISTER_BYTES = 64 if "+avx512f" in _ENABLED else 32 if "+avx" in _ENABLED else 16
_HAS_32_REGISTERS = REGISTER_BYTES == 64 or platform.machine().lower() in ("arm64", "aarch64")
CACHE_LINE = 64

# Each block of accumulators must fit in the registers beside its operands.
PANEL = 4  # features that are whitened, or multiplied, together
STRIP = 4 if _HAS_32_REGISTERS else 3  # registers of rows whose distances are taken together
PRODUCT_COLUMNS = 4 if _HAS_32_REGISTERS else 2  # dot products: PANEL x this many at once
PRODUCT_ROWS = 8 if _HAS_32_REGISTERS else 4  # outer products: this many rows x two registers


def lanes_of(dtype: np.dtype) -> int:
    """Return how many values of ``dtype`` one register holds."""
    return REGISTER_BYTES // dtype.itemsize


def round_up(value: int, step: int) -> int:
    """Return the smallest multiple of ``step`` that is at least ``value``."""
    return -(-value // step) * step
