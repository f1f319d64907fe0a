"""An NVIDIA GPU as a device. Rows are borrowed in place, kept between passes, or streamed."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from fastgmm.data.readers import FLOAT64, Reader, require_matrix
from fastgmm.data.table import Table
from fastgmm.engine.devices import Device, Wave, is_on_gpu
from fastgmm.kernels.cuda.device import Gpu, Memory, open_gpu
from fastgmm.kernels.cuda.layout import make_plan
from fastgmm.kernels.cuda.matrix import Matrix, fetch
from fastgmm.kernels.cuda.runner import CudaSweep
from fastgmm.kernels.layout import Job, Plan
from fastgmm.kernels.sweep import Sweep

_CONVERTED_BYTES = 2**25  # on the host, on their way to the device
_STREAMED_BYTES = 2**27  # in a wave of rows that are not kept
_LEFT_FREE_SHARE = 6  # this part of the device's memory is left for those, and for the workspace


class DeviceReader(Reader):
    """An array of CuPy, PyTorch or the like. The host fetches only the rows that it asks for."""

    def __init__(self, array: Any, device: Gpu) -> None:
        require_matrix(tuple(array.__cuda_array_interface__["shape"]))
        self.matrix = Matrix.borrow(device, array)
        self.shape, self.dtype = self.matrix.shape, self.matrix.dtype

    def _convert(self, start: int, stop: int, memory: np.ndarray) -> np.ndarray:
        return self.matrix.take(np.arange(start, stop), memory.dtype)

    def _cells(self, start: int, stop: int, column: int) -> Iterable[Any]:
        return self.read(start, stop, self.dtype)[:, column]

    def take(self, rows: np.ndarray, dtype: np.dtype) -> np.ndarray:
        """Fetch those rows alone."""
        return self.matrix.take(rows, dtype)


class DeviceRows:
    """The rows of one table, on their way to the device or on it."""

    def __init__(self, table: Table, device: Gpu, keep: bool) -> None:
        """With ``keep``, as many rows as fit stay on the device after the first pass."""
        self.table, self.device = table, device
        self._reader, self._weights = reader, weights = table.reader, table.weights
        self._borrowed = reader.matrix if isinstance(reader, DeviceReader) else None
        self._row_bytes = 8 * (weights is not None)
        self._row_bytes += (self._borrowed is None) * reader.shape[1] * reader.dtype.itemsize
        self._kept = None if self._row_bytes else self._borrowed
        self._wants_to_keep = keep and self._kept is None

    def _send_rows(self, runs: list[tuple[int, int]]) -> Matrix:
        reader, start, stop, matrix = self._reader, runs[0][0], runs[-1][1], None
        whole = reader.view(reader.dtype)
        for first, last in runs:
            values = reader.read(first, last, reader.dtype) if whole is None else whole[first:last]
            if matrix is None:  # in the order that they are in, which spares a transposition
                shape, by_column = (
                    (stop - start, reader.shape[1]),
                    values.strides[0] < values.strides[1],
                )
                matrix = Matrix.allocate(self.device, reader.dtype, *shape, by_column)
            matrix.write(first - start, values)
        assert matrix is not None
        return matrix

    def _send(self, start: int, stop: int) -> Matrix:
        """Return a run of the rows, with their weights, on the device."""
        step = max(_CONVERTED_BYTES // (8 * self._reader.shape[1]), 1)
        runs = [(first, min(first + step, stop)) for first in range(start, stop, step)]
        matrix = self._send_rows(runs) if self._borrowed is None else self._borrowed[start:stop]
        if self._weights is None:
            return matrix
        memory = Memory(self.device, 8 * len(matrix))
        for first, last in runs:
            weights = self._weights.read(first, last, FLOAT64)
            self.device.upload(memory.address + 8 * (first - start), weights)
        return replace(matrix, owner=(matrix.owner, memory), weights=memory.address)

    def _send_what_fits(self) -> None:
        free = self.device.free_bytes() - self.device.limits.memory_bytes // _LEFT_FREE_SHARE
        if (count := min(self._reader.shape[0], free // self._row_bytes)) > 0:
            with suppress(MemoryError):  # another thread or process was quicker
                self._kept = self._send(0, count)

    def waves(self, longest: int) -> Iterator[Wave]:
        """Yield runs of at most ``longest`` rows: their positions, and `Sweep.run`'s arguments."""
        if self._wants_to_keep:
            self._wants_to_keep = False
            self._send_what_fits()
        n_rows, done = self._reader.shape[0], 0
        if self._kept is not None:
            done = len(self._kept)
            step = -(-done // -(-done // longest))  # equal waves
            for start in range(0, done, step):
                rows = slice(start, min(start + step, done))
                yield rows, self._kept[rows], None
        if done < n_rows:
            room = min(_STREAMED_BYTES, self.device.free_bytes() // 8)
            step = max(min(longest, room // self._row_bytes), 1)
            for start in range(done, n_rows, step):
                stop = min(start + step, n_rows)
                yield slice(start, stop), self._send(start, stop), None


class CudaDevice(Device):
    """The GPU that ``"cuda"`` or ``"cuda:1"`` names, in the process that makes the pass."""

    _kept: DeviceRows | None = None

    def open(self, X: Any) -> Reader:
        """Return a reader for an array on the host or on the device."""
        return DeviceReader(X, open_gpu(self.name)) if is_on_gpu(X) else super().open(X)

    def fetch(self, values: Any, name: str) -> Any:
        """Copy a side array to the host, if it is on the device."""
        return fetch(open_gpu(self.name), values) if is_on_gpu(values) else values

    def keep(self, table: Table) -> None:
        """Let the table's rows stay on the device."""
        self._kept = DeviceRows(table, open_gpu(self.name), keep=True)

    def _plan(self, table: Table, job: Job) -> Plan:
        return make_plan(job)

    def _new_sweep(self, table: Table, plan: Plan, dtype: np.dtype, n_models: int) -> Sweep:
        return CudaSweep(plan, dtype, n_models, open_gpu(self.name))

    def _waves(self, table: Table, sweep: Sweep) -> Iterator[Wave]:
        if (rows := self._kept) is None or rows.table is not table:
            rows = DeviceRows(table, open_gpu(self.name), keep=False)
        return rows.waves(sweep.wave_rows)
