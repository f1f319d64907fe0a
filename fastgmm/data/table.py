"""Weighted rows in memory, with the thread budget of the call that reads them."""

import copy
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import numpy as np

from fastgmm.data.readers import FLOAT64, ArrayReader, Reader, open_reader
from fastgmm.data.weights import Weights
from fastgmm.kernels.runner import Sweep
from fastgmm.kernels.threads import count_threads

Random: TypeAlias = np.random.Generator | np.random.RandomState

_CHUNK_BYTES = 2**23
_CONVERT_ONCE_BYTES = 2**24  # a table this small is converted once, not in every pass


class Table:
    """The rows of one call."""

    def __init__(self, reader: Reader, weights: Weights | None, threads: Callable[[], int]) -> None:
        self.reader, self.weights, self.threads = reader, weights, threads
        self.n_rows, self.n_features = reader.shape
        self.dtype = reader.dtype
        self.n_weighted = self.n_rows if weights is None else weights.n_positive
        self.total_weight = float(self.n_rows) if weights is None else weights.total
        self.row_weight = min(self.total_weight / self.n_weighted, 1.0)
        # The share of components for which float32 may be too coarse before float64 takes over.
        self.coarse_share = 0.0
        self.on_wave: Callable[[int], None] | None = None  # told how many rows a pass has done
        self.sweep: Sweep | None = None  # the last pass, whose memory the next may use again
        self._whole: dict[np.dtype, np.ndarray | None] = {}

    @classmethod
    def open(cls, X: Any, sample_weight: Any = None, n_jobs: int | None = None) -> "Table":
        """Wrap a user's input. Its values are checked as they are read."""
        reader = open_reader(X)
        weights = None if sample_weight is None else Weights(sample_weight, reader.shape[0])
        # Counting cores takes longer than a small call, which never asks.
        counted: list[int] = []

        def threads() -> int:
            if not counted:
                counted.append(count_threads(n_jobs))
            return counted[0]

        return cls(reader, weights, threads)

    def with_rows(self, rows: np.ndarray, weights: np.ndarray | None) -> "Table":
        """Return a table of other rows, on the same threads."""
        checked = None if weights is None else Weights(weights, len(rows))
        return Table(ArrayReader(rows), checked, self.threads)

    def in_float64(self) -> "Table":
        """Return the same rows, to be computed in float64."""
        table = copy.copy(self)
        table.dtype = FLOAT64
        return table

    def whole(self, dtype: np.dtype) -> np.ndarray | None:
        """Return all rows as one matrix of ``dtype``, unless that would take a large copy."""
        if dtype not in self._whole:
            matrix = self.reader.view(dtype)
            if (
                matrix is None
                and self.n_rows * self.n_features * dtype.itemsize <= _CONVERT_ONCE_BYTES
            ):
                matrix = self.reader.read(0, self.n_rows, dtype)
            self._whole[dtype] = matrix
        return self._whole[dtype]

    def read(
        self, start: int, stop: int, dtype: np.dtype, memory: np.ndarray | None = None
    ) -> np.ndarray:
        """Return some rows as a matrix of ``dtype``, which may lie in ``memory``."""
        whole = self.whole(dtype)
        return self.reader.read(start, stop, dtype, memory) if whole is None else whole[start:stop]

    def _chunks(self) -> Iterator[tuple[int, int]]:
        step = max(_CHUNK_BYTES // (self.n_features * self.dtype.itemsize), 1)
        return ((start, min(start + step, self.n_rows)) for start in range(0, self.n_rows, step))

    def take(self, rows: np.ndarray) -> np.ndarray:
        """Return the rows at sorted positions, checked to be finite."""
        if (whole := self.whole(self.dtype)) is not None:
            matrix = whole.take(rows, axis=0) if whole.flags.c_contiguous else whole[rows]
        else:
            matrix = np.empty((len(rows), self.n_features), self.dtype)
            for start, stop in self._chunks():
                first, last = np.searchsorted(rows, (start, stop))
                if first < last:
                    chunk = self.read(rows[first], rows[last - 1] + 1, self.dtype)
                    matrix[first:last] = chunk[rows[first:last] - rows[first]]
        if not np.isfinite(matrix).all():
            self.require_finite()
        return matrix

    def require_finite(self) -> None:
        """Raise an error that names the first NaN or infinity, if there is one."""
        for start, stop in self._chunks():
            chunk = self.read(start, stop, self.dtype)
            if not (finite := np.isfinite(chunk)).all():
                row = int(finite.all(axis=1).argmin())
                column = int(finite[row].argmin())
                what = "NaN (a missing value)" if np.isnan(chunk[row, column]) else "infinity"
                place = self.reader.describe_cell(start + row, column)
                raise ValueError(f"X contains {what} at {place}. Drop or replace such values.")

    def draw(self, size: int, rng: Random) -> tuple[np.ndarray, np.ndarray | None]:
        """Draw about ``size`` rows by weight, or all that have any: sorted positions and weights.

        One row comes from each of ``size`` consecutive strata of equal weight, so sorted input is
        covered evenly. A heavy row is drawn for several strata, and weighs that many rows.
        """
        if self.n_weighted <= size:
            if self.weights is None:
                return np.arange(self.n_rows), None
            rows = np.concatenate([start + np.flatnonzero(w) for start, w in self.weights.chunks()])
            return rows, self.weights.take(rows)
        if self.weights is None:
            edges = np.arange(size + 1) * self.n_rows // size
            return edges[:-1] + (rng.random(size) * np.diff(edges)).astype(np.intp), None
        marks = (np.arange(size) + rng.random(size)) * (self.total_weight / size)
        found, reached = [], 0.0
        for start, weights in self.weights.chunks():
            running = reached + weights.cumsum()
            first, last = np.searchsorted(marks, (reached, running[-1]))
            found.append(start + np.searchsorted(running, marks[first:last], side="right"))
            reached = running[-1]
        rows, repeats = np.unique(np.concatenate(found), return_counts=True)
        return rows, repeats.astype(float)

    def sample(self, size: int, rng: Random) -> "Table":
        """Return a table of the rows that `draw` picks."""
        rows, weights = self.draw(size, rng)
        return self.with_rows(self.take(rows), weights)
