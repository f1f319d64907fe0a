"""What the back end asks of a device."""

import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import accumulate
from typing import Any

import numpy as np

from fastgmm.kernels.cuda.layout import Limits, Variant

_ALIGNMENT = 256  # bytes, of each array within an allocation


class Memory:
    """An allocation, which goes back to the device as soon as nothing refers to it."""

    def __init__(self, device: "Gpu", size: int) -> None:
        self.address, self.size = device.allocate(size), size
        weakref.finalize(self, device.release, self.address).atexit = False


class Workspace:
    """The memory of one launch at a time, which all sweeps on a device share while any is alive."""

    def __init__(self, device: "Gpu") -> None:
        self._device, self._lock = device, threading.Lock()
        self._memory: Memory | None = None

    @staticmethod
    def lay_out(sizes: Iterable[int]) -> tuple[list[int], int]:
        """Return where arrays of so many bytes start in one piece of memory, and its size."""
        *starts, total = accumulate((size + -size % _ALIGNMENT for size in sizes), initial=0)
        return starts, total

    @contextmanager
    def lend(self, *sizes: int) -> Iterator[list[int]]:
        """Give the addresses of arrays of so many bytes; that of an empty one is null."""
        starts, total = self.lay_out(sizes)
        with self._lock:
            if self._memory is None or self._memory.size < total:
                self._memory = None  # frees the old memory first
                self._memory = Memory(self._device, total)
            base = self._memory.address
            yield [base + start if size else 0 for start, size in zip(starts, sizes, strict=True)]


class Gpu(ABC):
    """One GPU. Addresses are integers, and all work takes effect in the order of the calls."""

    limits: Limits

    def __init__(self, ordinal: int) -> None:
        self.ordinal = ordinal
        self._workspace: weakref.WeakValueDictionary[int, Workspace] = weakref.WeakValueDictionary()

    def workspace(self) -> Workspace:
        """Return the workspace, whose memory is kept while the caller keeps it."""
        return self._workspace.setdefault(0, Workspace(self))

    @abstractmethod
    def free_bytes(self) -> int:
        """Return how much memory is left."""

    @abstractmethod
    def allocate(self, size: int) -> int:
        """Return the address of new memory, or raise MemoryError."""

    @abstractmethod
    def release(self, address: int) -> None:
        """Undo `allocate`."""

    @abstractmethod
    def adopt(self, address: int) -> None:
        """Refuse memory that is not this device's, and wait for all that is being written to it."""

    @abstractmethod
    def upload(self, address: int, array: np.ndarray) -> None:
        """Copy a contiguous array to the device."""

    @abstractmethod
    def download(self, array: np.ndarray, address: int) -> None:
        """Fill a contiguous array from the device."""

    @abstractmethod
    def launch(
        self, name: str, variant: tuple[Variant, ...], blocks: int, shared_bytes: int, *args: Any
    ) -> None:
        """Start a kernel of `sweep.py`. Its arguments are integers, or tuples of them."""
