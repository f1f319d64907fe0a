"""A matrix whose columns lie in separate buffers, as in Arrow, Polars and some pandas frames."""

import copy
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided


class Columns:
    """Contiguous, aligned columns of one length and dtype, which the kernels read in place."""

    def __init__(self, columns: list[np.ndarray]) -> None:
        self._columns, self._rows = columns, range(len(columns[0]))
        addresses = np.array([column.__array_interface__["data"][0] for column in columns])
        lowest = columns[addresses.argmin()]
        self._offsets = ((addresses - addresses.min()) // lowest.itemsize).astype(np.intp)
        # It reaches over memory that is not ours, of which the kernels touch nothing.
        reach = int(self._offsets.max()) + len(lowest)
        self._values = as_strided(lowest, (reach,), (lowest.itemsize,), writeable=False)

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of rows and columns."""
        return len(self._rows), len(self._columns)

    def __len__(self) -> int:
        """Count the rows."""
        return len(self._rows)

    def __getitem__(self, rows: slice) -> "Columns":
        """Return a run of the rows, without a copy."""
        part = copy.copy(self)
        part._rows = self._rows[rows]
        return part

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        """Return a copy as one matrix."""
        rows = slice(self._rows.start, self._rows.stop)
        return np.array([column[rows] for column in self._columns], dtype).T

    def first(self) -> np.ndarray:
        """Return the first column, without a copy."""
        return self._columns[0][self._rows.start : self._rows.stop]

    def span(self) -> tuple[np.ndarray, np.ndarray]:
        """Return flat memory, and where each column starts in it."""
        return self._values[self._rows.start :], self._offsets
