"""A table's rows as a GPU sees them: borrowed in place, kept between passes, or streamed."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from fastgmm.cuda.card import Card, Memory, open_card
from fastgmm.cuda.matrix import Matrix
from fastgmm.data.readers import FLOAT64, Reader, open_reader, require_matrix
from fastgmm.data.weights import Weights

_CONVERTED_BYTES = 2**25  # on the host, on their way to the card
_STREAMED_SHARE = 256  # a wave of rows that are not kept takes this part of the card's memory
_LEFT_FREE_SHARE = 6  # and this part is left for that, and for the workspace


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
        self.matrix = Matrix.borrow(open_card(device), array, "X")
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
    if len(shape := tuple(weights.__cuda_array_interface__["shape"])) > 1:
        raise ValueError(f"sample_weight has shape {shape}, and must have one value for each row.")
    return np.asarray(Matrix.borrow(open_card(device), weights, "sample_weight")).reshape(shape)


class CardRows:
    """The rows of one table. As many as there is room for stay on the card, once a fit asks."""

    def __init__(self, reader: Reader, weights: Weights | None, device: str) -> None:
        self.card: Card = open_card(device)
        self._reader, self._weights = reader, weights
        self._borrowed = reader.matrix if isinstance(reader, CardReader) else None
        self._row_bytes = 8 * (weights is not None)
        self._row_bytes += (self._borrowed is None) * reader.shape[1] * reader.dtype.itemsize
        self._kept = None if self._row_bytes else self._borrowed

    def _send(self, start: int, stop: int) -> Matrix:
        """Return a run of the rows, with their weights, on the card."""
        reader, weights, n, d = self._reader, self._weights, stop - start, self._reader.shape[1]
        matrix = None if self._borrowed is None else self._borrowed[start:stop]
        step, whole = max(_CONVERTED_BYTES // (8 * d), 1), reader.view(reader.dtype)
        runs = [(first, min(first + step, stop)) for first in range(start, stop, step)]
        for first, last in runs if matrix is None else ():
            values = reader.read(first, last, reader.dtype) if whole is None else whole[first:last]
            if matrix is None:  # in the order that they are in, which spares a transposition
                by_column = values.strides[0] < values.strides[1]
                matrix = Matrix.allocate(self.card, reader.dtype, n, d, by_column)
            matrix.write(first - start, values)
        assert matrix is not None
        if weights is None:
            return matrix
        memory = Memory(self.card, 8 * n)
        for first, last in runs:
            self.card.upload(
                memory.address + 8 * (first - start), weights.read(first, last, FLOAT64)
            )
        return replace(matrix, owner=(matrix.owner, memory), weights=memory.address)

    def waves(self, longest: int, keep: bool) -> Iterator[tuple[slice, Any, Any]]:
        """Yield runs of at most ``longest`` rows. With ``keep``, more passes are to be expected."""
        n_rows, memory = self._reader.shape[0], self.card.limits.memory_bytes
        if keep and self._kept is None:
            room = (self.card.free_bytes() - memory // _LEFT_FREE_SHARE) // self._row_bytes
            self._kept = self._send(0, min(n_rows, room)) if room > 0 else None
        done = 0 if self._kept is None else len(self._kept)
        if self._kept is not None:
            step = -(-done // -(-done // longest))  # equal waves
            for start in range(0, done, step):
                rows = slice(start, min(start + step, done))
                yield rows, self._kept[rows], None
        step = max(min(longest, memory // _STREAMED_SHARE // max(self._row_bytes, 1)), 1)
        for start in range(done, n_rows, step):
            stop = min(start + step, n_rows)
            yield slice(start, stop), self._send(start, stop), None
