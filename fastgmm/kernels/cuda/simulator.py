"""A device on Numba's simulator (``NUMBA_ENABLE_CUDASIM=1``), and twins of the words in `ptx.py`.

The simulator gives threads, barriers and shared memory. It has no warps, so their exchanges are
added here. Memory starts as NaN, and an access that is out of bounds or misaligned is an error.
"""

import sys
import threading
from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np
from numba import cuda, types

from fastgmm.kernels.cuda.gpu import Gpu
from fastgmm.kernels.cuda.layout import QUAD, THREADS, WARP, WARPS, Limits, Variant

_launching = threading.Lock()  # the simulator runs one kernel at a time
_own = threading.local()


class Pointer:
    """A place in an array."""

    def __init__(self, array: np.ndarray, at: int = 0) -> None:
        self.array, self.at = array, at

    def __add__(self, count: int) -> "Pointer":
        """Advance by some elements."""
        return Pointer(self.array, self.at + int(count))

    def span(self, count: int, index: int = 0) -> np.ndarray:
        """Return a view of some elements."""
        start = self.at + int(index)
        if not 0 <= start <= len(self.array) - count:
            raise IndexError(f"{count} element(s) at {start}, of {len(self.array)}")
        return self.array[start : start + count]

    def vector(self, count: int) -> np.ndarray:
        """Return a view of elements that one instruction moves."""
        if self.at * self.array.itemsize % min(count * self.array.itemsize, 16):
            raise IndexError(f"a misaligned vector of {count} at {self.at}")
        return self.span(count)

    def __getitem__(self, index: int) -> Any:
        """Read. Integers become Python's, as they become 64 bits wide in a kernel."""
        value = self.span(1, index)[0]
        return int(value) if self.array.dtype.kind == "i" else value

    def __setitem__(self, index: int, value: Any) -> None:
        """Write."""
        self.span(1, index)[0] = value


class _Warp:
    def __init__(self) -> None:
        self._offered: list[Any] = [None] * WARP
        self.meeting = threading.Barrier(WARP, self._publish)

    def _publish(self) -> None:
        self._published = list(self._offered)

    def share(self, value: Any) -> list[Any]:
        """Return every lane's value."""
        self._offered[_own.thread % WARP] = value
        self.meeting.wait()
        return self._published


def device(function: Callable[..., Any]) -> Any:
    """Leave it as Python."""
    return function


def present(pointer: Pointer | None) -> bool:
    """Null is None."""
    return pointer is not None


def as_indices(pointer: Pointer) -> Pointer:
    """View the memory as 16-bit integers."""
    return Pointer(pointer.array.view(np.int16), pointer.at * pointer.array.itemsize // 2)


def shared_memory(like: Pointer) -> Pointer:
    """Return the block's memory."""
    return Pointer(cuda.shared.array(0, like.array.dtype))


def zeros(like: Pointer, count: int) -> Pointer:
    """Return new registers."""
    return Pointer(np.zeros(count, like.array.dtype))


def load(pointer: Pointer, count: int) -> Pointer:
    """Return a copy in new registers."""
    return Pointer(pointer.vector(count).copy())


def store(pointer: Pointer, values: Pointer, count: int) -> None:
    """Write registers."""
    pointer.vector(count)[...] = values.span(count)


def add_to(pointer: Pointer, value: float) -> None:
    """Add. No other thread adds to the same place."""
    pointer[0] += value


def multiply_add(sums: Pointer, rows: Pointer, column: Pointer) -> None:
    """Put both matrices together from the lanes' parts, and take this lane's of their product."""
    parts = np.array(_own.warp.share(np.concatenate([rows.span(4), column.span(2)])))
    upper, lower, columns = (parts[:, i : i + 2].reshape(8, 8) for i in (0, 2, 4))
    line, own = divmod(_own.thread % WARP, QUAD)
    product = np.array([upper[line], lower[line]]) @ columns[2 * own : 2 * own + 2].T
    sums.span(4)[...] += product.reshape(4)


def thread_index() -> int:
    """Return this thread's number."""
    return _own.thread


def warp_index() -> int:
    """Return this warp's number."""
    return _own.thread // WARP


def block_index() -> int:
    """Return this block's number."""
    return cuda.blockIdx.x


def barrier() -> None:
    """Wait for the block."""
    cuda.syncthreads()


def exchange(value: Any, distance: int) -> Any:
    """Return another lane's value."""
    return _own.warp.share(value)[_own.thread % WARP ^ distance]


def count_lanes(condition: bool) -> tuple[int, int]:
    """Count the earlier lanes, and all lanes, in which it holds."""
    votes = _own.warp.share(bool(condition))
    return sum(votes[: _own.thread % WARP]), sum(votes)


load_constant, span, exp, divide = load, range, np.exp, int.__floordiv__


class SimulatedGpu(Gpu):
    """A tiny device, so that tiny problems take several workers, tiles and waves."""

    limits = Limits(processors=1, shared_bytes=2**15, memory_bytes=2**24)

    def __init__(self, ordinal: int) -> None:
        if ordinal:
            raise RuntimeError(f"There is no device 'cuda:{ordinal}', as the simulator is one GPU.")
        super().__init__(ordinal)
        self._allocations: dict[int, np.ndarray] = {}

    def _find(self, address: int) -> tuple[np.ndarray, int]:
        for start, memory in list(self._allocations.items()):
            if start <= address < start + len(memory):
                return memory, address - start
        raise ValueError("The array is not in the simulated device's memory.")

    def free_bytes(self) -> int:
        """Count what is not allocated."""
        return self.limits.memory_bytes - sum(map(len, list(self._allocations.values())))

    def allocate(self, size: int) -> int:
        """Return memory that reads as NaN."""
        if size > self.free_bytes():
            raise MemoryError("The simulated GPU is out of memory.")
        memory = np.full(size + -size % 8, 255, np.uint8)
        self._allocations[memory.ctypes.data] = memory
        return memory.ctypes.data

    def release(self, address: int) -> None:
        """Forget the memory."""
        del self._allocations[address]

    def adopt(self, address: int) -> None:
        """Refuse memory that is not from `allocate`."""
        self._find(address)

    def upload(self, address: int, array: np.ndarray) -> None:
        """Copy."""
        Pointer(*self._find(address)).span(array.nbytes)[...] = np.frombuffer(array, np.uint8)

    def download(self, array: np.ndarray, address: int) -> None:
        """Copy."""
        np.frombuffer(array, np.uint8)[...] = Pointer(*self._find(address)).span(array.nbytes)

    def _convert(self, kind: Any, value: Any) -> Any:
        if isinstance(kind, types.BaseNamedTuple):
            return kind.instance_class(*map(self._convert, kind, value))
        if not isinstance(kind, types.CPointer):
            return int(value)
        if not value:
            return None
        (memory, offset), dtype = self._find(value), np.dtype(kind.dtype.name)
        return Pointer(memory.view(dtype), offset // dtype.itemsize)

    def launch(
        self, name: str, variant: tuple[Variant, ...], blocks: int, shared_bytes: int, *args: Any
    ) -> None:
        """Run the kernel to its end."""
        function, signature = getattr(import_module("fastgmm.kernels.cuda.sweep"), name)(*variant)
        arguments, warps = (
            list(map(self._convert, signature, args)),
            [_Warp() for _ in range(WARPS)],
        )

        def thread() -> None:
            _own.thread, _own.warp = cuda.threadIdx.x, warps[cuda.threadIdx.x // WARP]
            with np.errstate(all="ignore"):
                function(*arguments)

        with _launching:
            interval = sys.getswitchinterval()
            sys.setswitchinterval(1e-5)  # the simulator polls its threads, holding the GIL
            try:
                cuda.jit(thread)[blocks, THREADS, 0, shared_bytes]()
            finally:
                sys.setswitchinterval(interval)
                for warp in warps:
                    warp.meeting.abort()  # frees the lanes that an error left waiting
