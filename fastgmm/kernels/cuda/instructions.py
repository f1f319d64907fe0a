"""What kernels are written in: the device's instructions, or else the simulator's."""

from importlib import import_module
from typing import Any, TypeAlias

from fastgmm.kernels.cuda.layout import SIMULATED, WARP

Pointer: TypeAlias = Any
gpu: Any = import_module(
    "fastgmm.kernels.cuda.simulator" if SIMULATED else "fastgmm.kernels.cuda.ptx"
)


@gpu.device
def warp_total(value: Any) -> Any:
    """Return the sum over the warp, in all its lanes."""
    for bit in range(5):
        value += gpu.exchange(value, WARP >> bit + 1)
    return value


@gpu.device
def quad_totals(values: Pointer, stride: int) -> Any:
    """Sum four registers over four neighbouring lanes, and return the i-th sum in the i-th lane."""
    odd, high = gpu.thread_index() & 1, gpu.thread_index() & 2
    a, b, c, d = values[0], values[stride], values[2 * stride], values[3 * stride]
    low_pair = (b if odd else a) + gpu.exchange(a if odd else b, 1)
    high_pair = (d if odd else c) + gpu.exchange(c if odd else d, 1)
    return (high_pair if high else low_pair) + gpu.exchange(low_pair if high else high_pair, 2)
