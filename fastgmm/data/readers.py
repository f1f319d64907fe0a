"""Readers give any slice of an array or a data frame as floats, without converting the rest."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from fastgmm.kernels.columns import Columns

_LEAST_COLUMN = 4096  # rows: shorter columns are quicker to copy than to locate
FLOAT32, FLOAT64 = np.dtype(np.float32), np.dtype(np.float64)


class Reader(ABC):
    """A matrix of real numbers, in whatever form the user holds it."""

    shape: tuple[int, int]
    dtype: np.dtype  # float32 if all values are, and float64 otherwise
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
        return matrix if _is_readable(matrix, dtype) else matrix.copy()


def _is_readable(matrix: np.ndarray, dtype: np.dtype) -> bool:
    flags = matrix.flags
    if matrix.dtype != dtype or not flags.aligned:
        return False
    return flags.c_contiguous or all(s >= 0 and s % dtype.itemsize == 0 for s in matrix.strides)


class ArrayReader(Reader):
    """A NumPy array or memmap. Masked cells read as NaN."""

    def __init__(self, array: np.ndarray, mask: np.ndarray | None = None) -> None:
        self._array, self._mask, self.shape = array, mask, array.shape
        self.dtype = FLOAT32 if array.dtype.type is np.float32 else FLOAT64
        self.row_major = array.strides[1] == array.itemsize and not array.flags.f_contiguous

    def view(self, dtype: np.dtype) -> np.ndarray | None:
        """Return the array itself, if it needs no conversion."""
        return self._array if self._mask is None and _is_readable(self._array, dtype) else None

    def _convert(self, start: int, stop: int, memory: np.ndarray) -> np.ndarray:
        rows = self._array[start:stop]
        matrix = memory.reshape(rows.shape, order="F" if self._array.flags.f_contiguous else "C")
        matrix[...] = rows
        if self._mask is not None:
            matrix[self._mask[start:stop]] = np.nan
        return matrix

    def _cells(self, start: int, stop: int, column: int) -> Iterable[Any]:
        return self._array[start:stop, column]


class _FrameReader(Reader):
    """The named columns of a frame, which may have others."""

    def __init__(self, frame: Any, names: list[Any], dtype: np.dtype) -> None:
        self._frame, self.names, self.dtype = frame, names, dtype
        self.shape = len(frame), len(names)

    def columns(self) -> Columns | None:
        """Return the columns, if each is one buffer of `dtype` with no nulls."""
        found = []
        for name in self.names or () if self.shape[0] >= _LEAST_COLUMN else ():
            column = self._frame[name]
            column = column.chunk(0) if getattr(column, "num_chunks", 0) == 1 else column
            try:
                found.append(np.asarray(column, copy=False))
            except (ValueError, RuntimeError):  # each library's word for "that needs a copy"
                return None
            if not (found[-1].flags.c_contiguous and _is_readable(found[-1], self.dtype)):
                return None
        return Columns(found) if found else None


class PandasReader(_FrameReader):
    """A pandas frame. One that holds a single block of floats is sliced without a copy."""

    def _slice(self, start: int, stop: int) -> Any:
        rows = self._frame if stop - start == self.shape[0] else self._frame.iloc[start:stop]
        return rows if rows.columns.tolist() == self.names else rows[self.names]

    def _convert(self, start: int, stop: int, memory: np.ndarray) -> np.ndarray:
        rows = self._slice(start, stop)
        try:
            return rows.to_numpy(memory.dtype)
        except TypeError:  # pd.NA; naming its replacement up front would force a copy
            with suppress(TypeError):  # unless it is among objects
                return rows.to_numpy(memory.dtype, na_value=np.nan)
            return rows.to_numpy(object, na_value=np.nan).astype(memory.dtype)

    def _cells(self, start: int, stop: int, column: int) -> Iterable[Any]:
        return self._slice(start, stop).iloc[:, column]


class ColumnReader(_FrameReader):
    """A Polars or Arrow table, read a column at a time: their thread pools hang after a fork."""

    def _convert(self, start: int, stop: int, memory: np.ndarray) -> np.ndarray:
        columns = memory.reshape(self.shape[1], stop - start)
        for j, column in enumerate(columns):
            column[...] = self._cells(start, stop, j)
        return columns.T

    def _cells(self, start: int, stop: int, column: int) -> np.ndarray:
        assert self.names is not None
        return np.asarray(self._frame[self.names[column]].slice(start, stop - start))


def column_names(X: Any) -> list[Any] | None:
    """Return the columns of a data frame or an Arrow batch, and None for anything else."""
    if isinstance(X, np.ndarray | list | tuple):
        return None
    if type(X).__name__ == "RecordBatch":
        return X.schema.names
    import narwhals.stable.v2 as nw  # slow to import, and arrays do not need it

    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError(
            f"X is a lazy frame ({type(X).__name__}); collect it first, or use fastgmm.scan."
        )
    return frame.columns if isinstance(frame, nw.DataFrame) else None


def _open_lists(column: Any, name: str, locate: Callable[[int], str], width: int) -> Reader:
    """Open an Arrow column in which each cell is a whole row."""
    import pyarrow.compute as pc

    present = np.flatnonzero(np.asarray(pc.is_valid(column)))
    lengths = np.asarray(pc.list_value_length(column).drop_null())
    width = int(lengths[0]) if len(lengths) else getattr(column.type, "list_size", width)
    if len(odd := np.flatnonzero(lengths != width)):
        raise ValueError(
            f"Column {name!r} must hold lists of one length, but has {lengths[odd[0]]} values at "
            f"{locate(present[odd[0]])}, after rows of {width}."
        )
    rows = np.asarray(pc.list_flatten(column)).reshape(len(lengths), width)
    if len(present) < len(column):  # a null list is a row of missing values
        rows, values = np.full((len(column), width), np.nan, np.result_type(rows, FLOAT32)), rows
        rows[present] = values
    return _open_array(rows)


def _open_frame(X: Any, names: list[Any], locate: Callable[[int], str], width: int) -> Reader:
    import narwhals.stable.v2 as nw

    if type(X).__name__ == "RecordBatch":
        import pyarrow

        # Files come as such batches, from many threads, and the checks below would hold the GIL.
        kinds = dict(zip(X.schema.names, X.schema.types, strict=True))
        for kind, dtype in (pyarrow.float32(), FLOAT32), (pyarrow.float64(), FLOAT64):
            if len(kinds) == X.num_columns and all(kinds.get(name) == kind for name in names):
                return ColumnReader(X, names, dtype)
        X = pyarrow.Table.from_batches([X])
    frame = nw.from_native(X, eager_only=True)
    schema, is_pandas = frame.schema, frame.implementation.is_pandas_like()
    if absent := [name for name in names if name not in schema]:
        raise ValueError(f"X lacks the column(s) {absent} from {locate(0)} on.")
    if len(names) == 1 and schema[names[0]] in (nw.List, nw.Array):
        return _open_lists(frame[names[0]].to_arrow(), names[0], locate, width)
    for column, name in enumerate(names):
        kind = schema[name]
        if kind.is_numeric() or kind == nw.Boolean:
            continue
        # pandas can hold numbers as objects, categories or float16; reading them will tell.
        if is_pandas and kind in (nw.Object, nw.Unknown, nw.Categorical, nw.Enum):
            native = X.dtypes[name]
            values = getattr(native, "categories", np.empty(0, native.base))
            if values.dtype.kind in "biuf" or kind == nw.Object:
                continue
        if 0 < len(frame) == frame.get_column(name).null_count():  # such a column has no real type
            continue
        what = "text" if kind == nw.String else X.dtypes[name] if is_pandas else kind
        raise ValueError(
            f"X's column {column} ({name!r}) holds {what}, not real numbers. Drop it or encode it."
        )
    dtype = FLOAT32 if all(schema[name] == nw.Float32 for name in names) else FLOAT64
    return (PandasReader if is_pandas else ColumnReader)(X, names, dtype)


def require_matrix(shape: tuple[int, ...]) -> None:
    """Refuse an array that is not one of rows of features."""
    if len(shape) != 2:
        raise ValueError(
            f"Expected 2D array, got {len(shape)}D array of shape {shape} instead. Reshape "
            "your data with X.reshape(-1, 1) for one feature, or X.reshape(1, -1) for one row."
        )
    if shape[0] and not shape[1]:
        raise ValueError(f"X has 0 feature(s) (shape={shape}) while a minimum of 1 is required.")


def _open_array(X: Any) -> Reader:
    if hasattr(X, "nnz") and hasattr(X, "toarray"):
        raise TypeError("Sparse input is not supported. Pass dense rows, such as X.toarray().")
    array = np.asarray(X)
    if array.dtype.kind == "c":
        raise ValueError("Complex data not supported: X must hold real numbers.")
    require_matrix(array.shape)
    if array.dtype.kind in "SUT":
        # This names a word, if it meets one.
        ArrayReader(array).read(0, min(len(array), 10_000), FLOAT64)
        raise ValueError(f"X holds text (dtype {array.dtype}), not real numbers.")
    if array.dtype.kind not in "biufO":
        raise ValueError(f"X holds {array.dtype}, not real numbers.")
    masked = isinstance(X, np.ma.MaskedArray) and X.mask is not np.ma.nomask
    return ArrayReader(array, X.mask if masked else None)


def open_reader(
    X: Any, names: list[Any] | None, locate: Callable[[int], str] = Reader.locate, width: int = 0
) -> Reader:
    """Return a reader for the named columns of a frame, or for an array if there are no names.

    An error says why they are not a numeric matrix. ``width`` is that of a column of lists that
    are all null.
    """
    reader = _open_array(X) if names is None else _open_frame(X, names, locate, width)
    reader.locate = locate
    require_matrix(reader.shape)
    return reader
