"""A table's rows as a GPU sees them: borrowed in place, kept between passes, or streamed."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from fastgmm.data.frames import open_reader
from fastgmm.data.readers import FLOAT64, Reader, require_matrix
from fastgmm.data.weights import Weights
from fastgmm.kernels.cuda.device import Card, Memory, open_card
from fastgmm.kernels.cuda.matrix import Matrix, fetch

_CONVERTED_BYTES = 2**25  # on the host, on their way to the card
_STREAMED_BYTES = 2**27  # in a wave of rows that are not kept
_LEFT_FREE_SHARE = 6  # this part of the card's memory is left for those, and for the workspace


def _is_on_card(array: Any, what: str, device: str) -> bool:
    """Say whether an array is in a GPU's memory, and refuse one that would need a silent copy."""
    found = not isinstance(array, np.ndarray) and hasattr(array, "__cuda_array_interface__")
    if found and device == "cpu":
        raise TypeError(f"{what} is on a GPU. Use device='cuda', or copy it to the host first.")
    return found


class CardReader(Reader):
    """An array of CuPy, PyTorch or the like. The host fetches only the rows that it asks for."""

    def __init__(self, array: Any, device: str) -> None:
        require_matrix(tuple(array.__cuda_array_interface__["shape"]))
        self.matrix = Matrix.borrow(open_card(device), array)
        self.shape, self.dtype = self.matrix.shape, self.matrix.dtype

    def _convert(self, start: int, stop: int, memory: np.ndarray) -> np.ndarray:
        return self.matrix.take(np.arange(start, stop), memory.dtype)

    def _cells(self, start: int, stop: int, column: int) -> Iterable[Any]:
        return self.read(start, stop, self.dtype)[:, column]


def open_rows(
    X: Any,
    names: list[Any] | None,
    device: str,
    locate: Callable[[int], str] = Reader.locate,
    width: int = 0,
) -> Reader:
    """Do as `open_reader` does, for rows that may be on the card."""
    if names is not None or not _is_on_card(X, "X", device):
        return open_reader(X, names, locate, width)
    reader = CardReader(X, device)
    reader.locate = locate
    return reader


def weights_on_host(weights: Any, device: str) -> Any:
    """Fetch weights that are on the card, since the host checks them and samples by them."""
    if not _is_on_card(weights, "sample_weight", device):
        return weights
    return fetch(open_card(device), weights)


class CardRows:
    """The rows of one table, on their way to the card or on it."""

    def __init__(self, reader: Reader, weights: Weights | None, device: str) -> None:
        self.card: Card = open_card(device)
        self._reader, self._weights = reader, weights
        self._borrowed = reader.matrix if isinstance(reader, CardReader) else None
        self._row_bytes = 8 * (weights is not None)
        self._row_bytes += (self._borrowed is None) * reader.shape[1] * reader.dtype.itemsize
        self._kept = None if self._row_bytes else self._borrowed
        self._wants_to_keep = False

    def keep(self) -> None:
        """Let as many rows as there is room for stay on the card, from the next pass on."""
        self._wants_to_keep = self._kept is None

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
                matrix = Matrix.allocate(self.card, reader.dtype, *shape, by_column)
            matrix.write(first - start, values)
        assert matrix is not None
        return matrix

    def _send(self, start: int, stop: int) -> Matrix:
        """Return a run of the rows, with their weights, on the card."""
        step = max(_CONVERTED_BYTES // (8 * self._reader.shape[1]), 1)
        runs = [(first, min(first + step, stop)) for first in range(start, stop, step)]
        matrix = self._send_rows(runs) if self._borrowed is None else self._borrowed[start:stop]
        if self._weights is None:
            return matrix
        memory = Memory(self.card, 8 * len(matrix))
        for first, last in runs:
            weights = self._weights.read(first, last, FLOAT64)
            self.card.upload(memory.address + 8 * (first - start), weights)
        return replace(matrix, owner=(matrix.owner, memory), weights=memory.address)

    def _send_what_fits(self) -> None:
        free = self.card.free_bytes() - self.card.limits.memory_bytes // _LEFT_FREE_SHARE
        if (count := min(self._reader.shape[0], free // self._row_bytes)) > 0:
            with suppress(MemoryError):  # another thread or process was quicker
                self._kept = self._send(0, count)

    def waves(self, longest: int) -> Iterator[tuple[slice, Any, Any]]:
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
            room = min(_STREAMED_BYTES, self.card.free_bytes() // 8)
            step = max(min(longest, room // self._row_bytes), 1)
            for start in range(done, n_rows, step):
                stop = min(start + step, n_rows)
                yield slice(start, stop), self._send(start, stop), None
