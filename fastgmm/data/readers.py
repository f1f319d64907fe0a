"""Readers give any slice of a matrix as floats, without converting the rest."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from fastgmm.kernels.cpu.columns import Columns

FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)
_SINGLES = "float32", "float16", "bfloat16"


def precision_of(stored: np.dtype) -> np.dtype:
    """Return the type in which values are computed."""
    return FLOAT32 if stored.type.__name__ in _SINGLES else FLOAT64


def as_array(values: Any) -> np.ndarray:
    """Return values as NumPy holds them. It cannot hold PyTorch's bfloat16."""
    try:
        return np.asarray(values)
    except TypeError:
        if str(getattr(values, "dtype", "")) != "torch.bfloat16":
            raise
        return np.asarray(values.float())


def unmasked(values: Any) -> Any:
    """Return a side array with NaN in its masked cells, whose values mean nothing."""
    if isinstance(values, np.ma.MaskedArray) and np.ma.is_masked(values):
        return np.ma.filled(values.astype(float), np.nan)
    return values


class Reader(ABC):
    """A matrix of real numbers, in whatever form the user holds it."""

    shape: tuple[int, int]
    dtype: np.dtype  # float32 if all values are floats no wider, and float64 otherwise
    names: list[Any] | None = None
    row_major = False  # whether a row's values follow one another in all that it gives
    locate: Callable[[int], str] = "row {}".format  # where a row is, in the user's terms

    @abstractmethod
    def _convert(self, start: int, stop: int, memory: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def _cells(self, start: int, stop: int, column: int) -> Iterable[Any]: ...

    def view(self, dtype: np.dtype) -> np.ndarray | None:
        """Return all rows as a matrix that the kernels can read in place, if there is one."""
        return None

    def columns(self) -> Columns | None:
        """Return all rows as separate columns of `dtype` to read in place, if they are so."""
        return None

    def take(self, rows: np.ndarray, dtype: np.dtype) -> np.ndarray | None:
        """Return the rows at sorted positions, if the reader has a better way than by `read`."""
        return None

    def describe_cell(self, row: int, column: int) -> str:
        """Name a cell for an error message."""
        name = "" if self.names is None else f" ({self.names[column]!r})"
        return f"{self.locate(row)}, column {column}{name}"

    def read(
        self, start: int, stop: int, dtype: np.dtype, memory: np.ndarray | None = None
    ) -> np.ndarray:
        """Return some rows as a matrix that the kernels can read.

        It may lie in ``memory``, since fresh pages for each wave cost more than converting it.
        """
        size = (stop - start) * self.shape[1]
        try:
            matrix = self._convert(
                start, stop, np.empty(size, dtype) if memory is None else memory[:size]
            )
        except (TypeError, ValueError):
            for column in range(self.shape[1]):
                for row, cell in enumerate(self._cells(start, stop, column), start):
                    try:
                        float(np.nan if cell is None else cell)
                    except (TypeError, ValueError) as error:
                        place = self.describe_cell(row, column)
                        message = f"X has {cell!r} at {place}, which is not a real number: {error}"
                        raise type(error)(message) from None
            raise
        return matrix if is_readable(matrix, dtype) else matrix.copy()


def is_readable(matrix: np.ndarray, dtype: np.dtype) -> bool:
    """Say whether the kernels can read an array in place, as ``dtype``."""
    flags = matrix.flags
    if matrix.dtype != dtype or not flags.aligned:
        return False
    return flags.c_contiguous or all(s >= 0 and s % dtype.itemsize == 0 for s in matrix.strides)


class ArrayReader(Reader):
    """A NumPy array or memmap. Masked cells read as NaN."""

    def __init__(self, array: np.ndarray, mask: np.ndarray | None = None) -> None:
        self._array, self._mask, self.shape = array, mask, array.shape
        self.dtype = precision_of(array.dtype)
        self.row_major = array.strides[1] == array.itemsize and not array.flags.f_contiguous

    def view(self, dtype: np.dtype) -> np.ndarray | None:
        """Return the array itself, if it needs no conversion."""
        return self._array if self._mask is None and is_readable(self._array, dtype) else None

    def _convert(self, start: int, stop: int, memory: np.ndarray) -> np.ndarray:
        rows = self._array[start:stop]
        matrix = memory.reshape(rows.shape, order="F" if self._array.flags.f_contiguous else "C")
        matrix[...] = rows
        if self._mask is not None:
            matrix[self._mask[start:stop]] = np.nan
        return matrix

    def _cells(self, start: int, stop: int, column: int) -> Iterable[Any]:
        return self._array[start:stop, column]


def require_matrix(shape: tuple[int, ...]) -> None:
    """Refuse an array that is not one of rows of features."""
    if len(shape) != 2:
        raise ValueError(
            f"Expected 2D array, got {len(shape)}D array of shape {shape} instead. Reshape "
            "your data with X.reshape(-1, 1) for one feature, or X.reshape(1, -1) for one row."
        )
    if shape[0] and not shape[1]:
        raise ValueError(f"X has 0 feature(s) (shape={shape}) while a minimum of 1 is required.")


def open_array(X: Any) -> Reader:
    """Return a reader for anything that NumPy takes as a matrix of real numbers."""
    if hasattr(X, "nnz") and hasattr(X, "toarray"):
        raise TypeError("Sparse input is not supported. Pass dense rows, such as X.toarray().")
    array = as_array(X)
    if array.dtype.kind == "c":
        raise ValueError("Complex data not supported: X must hold real numbers.")
    require_matrix(array.shape)
    if array.dtype.kind in "SUT":
        # This names a word, if it meets one.
        ArrayReader(array).read(0, min(len(array), 10_000), FLOAT64)
        raise ValueError(f"X holds text (dtype {array.dtype}), not real numbers.")
    if array.dtype.kind not in "biufO" and array.dtype.name != "bfloat16":
        raise ValueError(f"X holds {array.dtype}, not real numbers.")
    masked = isinstance(X, np.ma.MaskedArray) and X.mask is not np.ma.nomask
    return ArrayReader(array, X.mask if masked else None)


class Arrays:
    """How arrays are reached. A device whose arrays lie in other memory overrides this."""

    def open(self, X: Any) -> Reader:
        """Return a reader for the rows."""
        return open_array(X)

    def fetch(self, values: Any, name: str) -> Any:
        """Return a side array in the host's memory, where it is checked and sampled."""
        return values


HOST = Arrays()
