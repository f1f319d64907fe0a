"""Weighted rows in memory, with the thread budget of the call that reads them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from fastgmm.data import annotations
from fastgmm.data.batch import WEIGHTS, Batch
from fastgmm.data.features import choose_features, worth_remembering
from fastgmm.data.frames import as_one_column, column_names, open_reader, read_side
from fastgmm.data.readers import HOST, ArrayReader, Arrays, Reader, unmasked
from fastgmm.data.source import (
    NO_SIDES,
    Census,
    ColumnsTask,
    OnRows,
    Random,
    Request,
    RowTask,
    Source,
    Task,
)
from fastgmm.data.weights import Weights
from fastgmm.kernels.cpu.columns import Columns
from fastgmm.kernels.runtime.threads import thread_counter

_CHUNK_BYTES = 2**23
_CONVERT_ONCE_BYTES = 2**24  # a table this small is converted once, not in every pass


def _side_array(name: str, values: Any, n_rows: int) -> np.ndarray:
    values = np.asarray(unmasked(values))
    if values.ndim and len(values) != n_rows:
        raise ValueError(f"{name} has shape {values.shape}, but X has {n_rows} rows.")
    return values if values.ndim else np.broadcast_to(values, n_rows)


class Table(Source):
    """Rows that can be read at any position. Every other source is a series of these."""

    census = Census()
    first_row = 0  # its position in a larger source
    origin: Any = None  # what the user gave, ...
    keep: Sequence[str] = ()  # ... and its columns that annotations hand back

    def __init__(
        self,
        reader: Reader,
        sides: Mapping[str, Any],
        threads: Callable[[], int],
        marginalize: bool,
    ) -> None:
        self.reader, self.threads, self.marginalize = reader, threads, marginalize
        (n, self.n_features), self.dtype, self.names = reader.shape, reader.dtype, reader.names
        self.sides = sides and {name: _side_array(name, sides[name], n) for name in sides}
        if WEIGHTS not in sides:
            self.weights, self.census = None, Census(n, n, float(n))
        else:
            self.weights = Weights(self.sides[WEIGHTS], n, reader.locate)
            self.census = Census(n, self.weights.n_positive, self.weights.total)
        self._columns, self._has_missing = reader.columns(), None if marginalize else False
        self._whole: dict[np.dtype, np.ndarray | None] = {}

    @classmethod
    def open(cls, X: Any, request: Request = Request(), arrays: Arrays = HOST) -> "Table":  # noqa: B008
        """Wrap an array or a frame. Its values are checked as they are read."""
        names, sides = None, request.sides
        if not isinstance(X, np.ndarray | list | tuple):
            names = column_names(X := as_one_column(X))
        if names is None:
            if request.keep or sides:
                request.require_no_names()
        else:
            names = choose_features(X, names, request)
        if sides:
            sides = {name: arrays.fetch(own, name) for name, own in request.side_arrays.items()}
            sides |= {name: read_side(X, column) for name, column in request.side_columns.items()}
        threads = thread_counter(request.n_jobs)
        reader = open_reader(X, names, arrays, Reader.locate, request.n_features or 0)
        table = cls(reader, sides, threads, request.marginalize)
        if names is not None:
            table.columns = names if names == request.names else worth_remembering(names)
        table.origin, table.keep = X, request.keep or ()
        return table

    def with_rows(self, rows: np.ndarray, sides: Mapping[str, Any] = NO_SIDES) -> "Table":
        """Return a table of other rows, on the same threads."""
        return Table(ArrayReader(rows), sides, self.threads, self.marginalize)

    @property
    def rows_per_model(self) -> int:
        """The most rows that a model of a batch sees."""
        return self.census.n_rows

    @property
    def weight_unit(self) -> float:
        """The weight that the kernels see as 1."""
        return 1.0 if self.weights is None else self.weights.unit

    @property
    def has_missing(self) -> bool:
        """Whether any value is missing. Complete rows need no kernel for that."""
        if self._has_missing is None:
            chunks = (self.read(*bounds, self.dtype) for bounds in self.chunks())
            self._has_missing = any(np.isnan(chunk.min()) for chunk in chunks)
        return self._has_missing

    def row_weights(self, start: int, stop: int) -> np.ndarray:
        """Return the weights of some rows, in float64."""
        return (
            np.ones(stop - start) if self.weights is None else self.weights.take(slice(start, stop))
        )

    def faults(self, matrix: np.ndarray) -> np.ndarray:
        """Say which of some rows' values are not allowed."""
        return np.isinf(matrix) if self.marginalize else ~np.isfinite(matrix)

    def reduce(self, task: Task, on_rows: OnRows = None) -> Any:
        """Run the task, unless no row has any weight."""
        return task(self) if self.census.n_weighted else None

    def per_row(self, task: RowTask, name: str) -> np.ndarray:
        """Return the task's array."""
        if not self.census.n_rows:
            self.require_rows()
        return task(self)

    def annotate(self, task: ColumnsTask) -> Any:
        """Return a frame of the input's kind, or an Arrow table for an array."""
        if column_names(self.origin) is None or type(self.origin).__name__ == "RecordBatch":
            import pyarrow

            return pyarrow.table(annotations.as_arrow(self.origin, self.keep, task(self)))
        return annotations.as_frame(self.origin, self.keep, task(self))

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

    def in_place(self, dtype: np.dtype) -> np.ndarray | Columns | None:
        """Return all rows in a form that a pass can read with no conversion, if there is one."""
        columns = self._columns if dtype == self.reader.dtype else None
        return self.whole(dtype) if columns is None else columns

    def read(
        self, start: int, stop: int, dtype: np.dtype, memory: np.ndarray | None = None
    ) -> np.ndarray:
        """Return some rows as a matrix of ``dtype``, which may lie in ``memory``."""
        whole = self.whole(dtype)
        return self.reader.read(start, stop, dtype, memory) if whole is None else whole[start:stop]

    @property
    def chunk_rows(self) -> int:
        """How many rows are few enough to convert."""
        return max(_CHUNK_BYTES // (self.n_features * self.dtype.itemsize), 1)

    def chunks(self) -> Iterator[tuple[int, int]]:
        """Yield the bounds of runs of rows that are small enough to convert."""
        step = self.chunk_rows
        return ((start, min(start + step, self.n_rows)) for start in range(0, self.n_rows, step))

    def pick(self, rows: np.ndarray) -> Batch:
        """Return the rows at sorted positions, checked to be finite, with their side arrays."""
        if self.faults(matrix := self._take(rows)).any():
            self.require_finite()
        sides = {name: values[rows] for name, values in self.sides.items()}
        if self.weights is not None:
            sides[WEIGHTS] = self.weights.take(rows)
        return Batch(self.first_row + rows, matrix, sides)

    def _take(self, rows: np.ndarray) -> np.ndarray:
        if (matrix := self.reader.take(rows, self.dtype)) is not None:
            return matrix
        if (whole := self.whole(self.dtype)) is not None:
            return whole.take(rows, axis=0) if whole.flags.c_contiguous else whole[rows]
        matrix = np.empty((len(rows), self.n_features), self.dtype)
        for start, stop in self.chunks():
            first, last = np.searchsorted(rows, (start, stop))
            if first < last:
                chunk = self.read(rows[first], rows[last - 1] + 1, self.dtype)
                matrix[first:last] = chunk[rows[first:last] - rows[first]]
        return matrix

    def require_finite(self) -> None:
        """Raise an error that names the first value that is not allowed, if there is one."""
        for start, stop in self.chunks():
            chunk = self.read(start, stop, self.dtype)
            if (faults := self.faults(chunk)).any():
                row = int(faults.any(axis=1).argmax())
                column = int(faults[row].argmax())
                place = self.reader.describe_cell(start + row, column)
                if np.isinf(chunk[row, column]):
                    raise ValueError(f"X contains infinity at {place}. Drop or replace it.")
                raise ValueError(
                    f"X contains NaN (a missing value) at {place}. Drop or replace such values, "
                    "or use missing='marginalize' to go by the observed ones."
                )

    def draw(self, size: int, rng: Random) -> Batch:
        """Draw about ``size`` rows by weight, or all that have any.

        One row comes from each of ``size`` consecutive strata of equal weight, so sorted input is
        covered evenly. A heavy row is drawn for several strata, and weighs that many rows.
        """
        if self.n_weighted <= size:
            if self.weights is None:
                return self.pick(np.arange(self.n_rows))
            rows = np.concatenate([start + np.flatnonzero(w) for start, w in self.weights.chunks()])
            return self.pick(rows)
        if self.weights is None:
            edges = np.arange(size + 1) * self.n_rows // size
            return self.pick(edges[:-1] + (rng.random(size) * np.diff(edges)).astype(np.intp))
        marks = (np.arange(size) + rng.random(size)) * (self.total_weight / size)
        found, reached = [], 0.0
        for start, weights in self.weights.chunks():
            running = reached + weights.cumsum()
            first, last = np.searchsorted(marks, (reached, running[-1]))
            found.append(start + np.searchsorted(running, marks[first:last], side="right"))
            reached = running[-1]
        rows, repeats = np.unique(np.concatenate(found), return_counts=True)
        return self.pick(rows).with_weights(repeats.astype(float))
