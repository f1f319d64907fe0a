"""Finding the GPU that ``device`` names: a real one, or the simulator."""

import os
from functools import cache
from importlib.util import find_spec

from fastgmm.kernels.cuda.gpu import Gpu, Memory
from fastgmm.kernels.cuda.layout import SIMULATED

__all__ = ["Gpu", "Memory", "open_gpu"]


@cache
def _open(ordinal: int, pid: int) -> Gpu:
    if SIMULATED:
        from fastgmm.kernels.cuda.simulator import SimulatedGpu

        return SimulatedGpu(ordinal)
    if not (find_spec("numba_cuda") and find_spec("cuda")):
        raise ImportError(
            "device='cuda' needs the package numba-cuda. Install fastgmm with its extra 'cuda', "
            "as in pip install '.[cuda]' in its folder."
        )
    from fastgmm.kernels.cuda.driver import DriverGpu

    return DriverGpu(ordinal)


def open_gpu(device: str) -> Gpu:
    """Return the GPU of ``"cuda"`` or ``"cuda:1"``, or raise an error that says what is amiss."""
    return _open(int(device.partition(":")[2] or 0), os.getpid())
