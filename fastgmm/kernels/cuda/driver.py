"""A real device, through NVIDIA's driver. It shares the context that PyTorch and CuPy use."""

import os
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from cuda.bindings import driver as cu

from fastgmm.kernels.cuda.compiler import machine_code
from fastgmm.kernels.cuda.gpu import Gpu
from fastgmm.kernels.cuda.layout import THREADS, Limits, Variant

_LEAST_CAPABILITY = 8, 0  # the first with tensor cores for TF32 and float64


def _checked(function: Callable[..., Any], *args: Any) -> Any:
    status, *values = function(*args)
    if status == cu.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise MemoryError("The GPU is out of memory. Free some, or use device='cpu'.")
    if status != cu.CUresult.CUDA_SUCCESS:
        raise RuntimeError(f"CUDA's {function.__name__} failed with {status.name}.")
    return values[0] if len(values) == 1 else values


class DriverGpu(Gpu):
    """All work goes to the default stream."""

    def __init__(self, ordinal: int) -> None:
        super().__init__(ordinal)
        try:
            _checked(cu.cuInit, 0)
        except RuntimeError as error:  # also how the bindings say that there is no driver
            raise RuntimeError(
                "device='cuda' found no NVIDIA GPU that it can use. It needs a device and its "
                "driver, in a process that was not forked from one that has used them. "
                f"({str(error).splitlines()[0]})"
            ) from error
        if ordinal >= (count := _checked(cu.cuDeviceGetCount)):
            raise RuntimeError(f"There is no device 'cuda:{ordinal}', as there are {count} GPU(s).")
        device = _checked(cu.cuDeviceGet, ordinal)

        def attribute(name: str) -> int:
            kind = getattr(cu.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
            return _checked(cu.cuDeviceGetAttribute, kind, device)

        self.name = _checked(cu.cuDeviceGetName, 128, device).split(b"\0")[0].decode()
        self.capability = (
            attribute("COMPUTE_CAPABILITY_MAJOR"),
            attribute("COMPUTE_CAPABILITY_MINOR"),
        )
        if self.capability < _LEAST_CAPABILITY:
            raise RuntimeError(
                f"device='cuda' needs compute capability 8.0 (Ampere) or later, and {self.name} "
                "has {}.{}.".format(*self.capability)
            )
        self.limits = Limits(
            attribute("MULTIPROCESSOR_COUNT"),
            attribute("MAX_SHARED_MEMORY_PER_MULTIPROCESSOR"),
            _checked(cu.cuDeviceTotalMem, device),
        )
        self._most_shared = attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")
        self._context, self._pid = _checked(cu.cuDevicePrimaryCtxRetain, device), os.getpid()
        self._kernel = cache(self._load)

    def _call(self, function: Callable[..., Any], *args: Any) -> Any:
        """Call the driver from any thread, and leave that thread's own choice of device alone."""
        _checked(cu.cuCtxPushCurrent, self._context)
        try:
            return _checked(function, *args)
        finally:
            cu.cuCtxPopCurrent()

    def _load(self, name: str, variant: tuple[Variant, ...]) -> Any:
        code = np.frombuffer(machine_code(name, variant, self.capability), np.uint8)
        module = self._call(cu.cuModuleLoadData, code.ctypes.data)
        function = self._call(cu.cuModuleGetFunction, module, name.encode())
        most_shared = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        self._call(cu.cuFuncSetAttribute, function, most_shared, self._most_shared)
        return function

    def free_bytes(self) -> int:
        """Ask the driver."""
        return self._call(cu.cuMemGetInfo)[0]

    def allocate(self, size: int) -> int:
        """Ask the driver."""
        return int(self._call(cu.cuMemAlloc, size))

    def release(self, address: int) -> None:
        """Give memory back, unless this is a fork of the process that owns it."""
        if os.getpid() == self._pid:
            self._call(cu.cuMemFree, address)

    def adopt(self, address: int) -> None:
        """Wait for all streams, since PyTorch does not say which one it uses."""
        kind = cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
        if (owner := self._call(cu.cuPointerGetAttribute, kind, address)) != self.ordinal:
            raise ValueError(
                f"The array is on 'cuda:{owner}', and device is 'cuda:{self.ordinal}'. "
                "Name its device, or move it."
            )
        self._call(cu.cuCtxSynchronize)

    def upload(self, address: int, array: np.ndarray) -> None:
        """Copy, and return once the array may change."""
        self._call(cu.cuMemcpyHtoD, address, array.ctypes.data, array.nbytes)

    def download(self, array: np.ndarray, address: int) -> None:
        """Wait for earlier kernels, and copy."""
        self._call(cu.cuMemcpyDtoH, array.ctypes.data, address, array.nbytes)

    def launch(
        self, name: str, variant: tuple[Variant, ...], blocks: int, shared_bytes: int, *args: Any
    ) -> None:
        """Start the kernel. Numba flattens tuples, and every argument takes eight bytes."""
        values = np.array([v for a in args for v in (a if isinstance(a, tuple) else (a,))], "i8")
        places = values.ctypes.data + 8 * np.arange(len(values))
        grid = blocks, 1, 1, THREADS, 1, 1, shared_bytes
        self._call(cu.cuLaunchKernel, self._kernel(name, variant), *grid, 0, places.ctypes.data, 0)
