"""A matrix of floats in a device's memory, which may be ours or another library's."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from fastgmm.kernels.cuda.device import Gpu, Memory
from fastgmm.kernels.cuda.layout import THREADS, Rows

_PICKED_VALUES = 2**22  # in one launch


def fetch(device: Gpu, array: Any) -> np.ndarray:
    """Copy an array of any dtype and strides that has CUDA's array interface."""
    interface = array.__cuda_array_interface__
    dtype, shape = np.dtype(interface["typestr"]), tuple(interface["shape"])
    if interface.get("mask") is not None:
        raise TypeError("An array on the GPU is masked. Fill or drop its masked cells first.")
    if 0 in shape:
        return np.empty(shape, dtype)
    strides = interface.get("strides") or np.empty(shape, dtype).strides
    reaches = [(size - 1) * stride for size, stride in zip(shape, strides, strict=True)]
    before = -sum(reach for reach in reaches if reach < 0)
    memory = np.empty(sum(map(abs, reaches)) + dtype.itemsize, np.uint8)
    device.adopt(address := interface["data"][0])
    device.download(memory, address - before)
    return np.ndarray(shape, dtype, memory, before, strides)


@dataclass(frozen=True)
class Matrix:
    """Rows, and perhaps their float64 weights. Strides are in elements."""

    device: Gpu
    owner: Any  # keeps the memory alive
    address: int
    dtype: np.dtype
    shape: tuple[int, int]
    strides: tuple[int, int]
    weights: int = 0

    @classmethod
    def borrow(cls, device: Gpu, array: Any) -> "Matrix":
        """Describe a matrix that has CUDA's array interface, in place."""
        interface = array.__cuda_array_interface__
        dtype, (address, _) = np.dtype(interface["typestr"]), interface["data"]
        if dtype not in (np.float32, np.float64) or interface.get("mask") is not None:
            kind = "is masked" if dtype in (np.float32, np.float64) else f"holds {array.dtype}"
            raise TypeError(f"X is on the GPU and {kind}. Convert it to float32 or float64.")
        n, d = interface["shape"]
        steps = interface.get("strides") or (d * dtype.itemsize, dtype.itemsize)
        if any(step % dtype.itemsize for step in (address, *steps)):
            raise ValueError("X is not aligned in the GPU's memory. Pass a copy of it.")
        if n and d:
            device.adopt(address)
        strides = steps[0] // dtype.itemsize, steps[1] // dtype.itemsize
        return cls(device, array, address, dtype, (n, d), strides)

    @classmethod
    def allocate(cls, device: Gpu, dtype: np.dtype, n: int, d: int, by_column: bool) -> "Matrix":
        """Return new memory, in C or in Fortran order."""
        memory = Memory(device, n * d * dtype.itemsize)
        return cls(device, memory, memory.address, dtype, (n, d), (1, n) if by_column else (d, 1))

    def __len__(self) -> int:
        """Return the number of rows."""
        return self.shape[0]

    def __getitem__(self, rows: slice) -> "Matrix":
        """Return a run of the rows."""
        start, stop, _ = rows.indices(len(self))
        return replace(
            self,
            address=self.address + start * self.strides[0] * self.dtype.itemsize,
            shape=(stop - start, self.shape[1]),
            weights=self.weights and self.weights + 8 * start,
        )

    def as_argument(self) -> Rows:
        """Return what a kernel takes."""
        addresses = (self.address, 0) if self.dtype == np.float32 else (0, self.address)
        return Rows(*addresses, self.weights, len(self), *self.strides)

    def write(self, start: int, values: np.ndarray) -> None:
        """Overwrite rows of a matrix from `allocate`."""
        address, (row_stride, column_stride) = self[start:].address, self.strides
        if column_stride == 1 and row_stride == self.shape[1]:
            self.device.upload(address, np.ascontiguousarray(values))
        else:
            for j, column in enumerate(values.T):
                place = address + j * column_stride * self.dtype.itemsize
                self.device.upload(place, np.ascontiguousarray(column))

    def take(self, positions: np.ndarray, dtype: np.dtype) -> np.ndarray:
        """Fetch the rows at some positions, and no others."""
        device, d, workspace = self.device, self.shape[1], self.device.workspace()
        out, step = np.empty((len(positions), d), dtype), max(_PICKED_VALUES // d, 1)
        for start in range(0, len(positions), step):
            wanted = np.ascontiguousarray(positions[start : start + step], np.int64)
            values = np.empty((len(wanted), d))
            with workspace.lend(wanted.nbytes, values.nbytes) as (index, found):
                device.upload(index, wanted)
                blocks, sizes = -(-values.size // THREADS), values.shape
                device.launch("gather", (), blocks, 0, self.as_argument(), index, found, *sizes)
                device.download(values, found)
            out[start : start + step] = values
        return out
