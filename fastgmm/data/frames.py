"""Readers for data frames. A wide one has thousands of columns, so each costs only a few calls."""

from abc import abstractmethod
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from fastgmm.data.readers import (
    FLOAT32,
    FLOAT64,
    HOST,
    ArrayReader,
    Arrays,
    Reader,
    is_readable,
    open_array,
    require_matrix,
)
from fastgmm.kernels.cpu.columns import Columns

_FLOATS: dict[str, np.dtype] = {
    "float": FLOAT32,
    "float32": FLOAT32,
    "double": FLOAT64,
    "float64": FLOAT64,
}


class _FrameReader(Reader):
    """The named columns of a frame, which may have others."""

    _least_rows: int  # shorter columns are quicker to copy than to locate

    def __init__(self, frame: Any, names: list[Any], dtype: np.dtype) -> None:
        self._frame, self.names, self.dtype = frame, names, dtype
        self.shape = len(frame), len(names)

    @abstractmethod
    def _buffer(self, name: Any) -> np.ndarray:
        """Return a column without a copy, or raise an error."""

    def columns(self) -> Columns | None:
        """Return the columns, if each is one buffer of `dtype` with no nulls."""
        found = []
        for name in self.names or () if self.shape[0] >= self._least_rows else ():
            try:
                found.append(self._buffer(name))
            except (ValueError, RuntimeError):  # each library's word for "that needs a copy"
                return None
            if not (found[-1].flags.c_contiguous and is_readable(found[-1], self.dtype)):
                return None
        return Columns(found) if found else None


class PandasReader(_FrameReader):
    """A pandas frame that is not one block of floats."""

    _least_rows = 2**14

    def _buffer(self, name: Any) -> np.ndarray:
        return np.asarray(self._frame[name], copy=False)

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

    _least_rows = 2**12

    def _buffer(self, name: Any) -> np.ndarray:
        column = self._frame[name]
        if _library(column) == "polars":
            return column.to_numpy(allow_copy=False)
        return np.asarray(
            column.chunk(0) if getattr(column, "num_chunks", 0) == 1 else column, copy=False
        )

    def _convert(self, start: int, stop: int, memory: np.ndarray) -> np.ndarray:
        columns = memory.reshape(self.shape[1], stop - start)
        for j, column in enumerate(columns):
            column[...] = self._cells(start, stop, j)
        return columns.T

    def _cells(self, start: int, stop: int, column: int) -> np.ndarray:
        assert self.names is not None
        cells = self._frame[self.names[column]]
        cells = cells if stop - start == self.shape[0] else cells.slice(start, stop - start)
        return cells.to_numpy() if _library(cells) == "polars" else np.asarray(cells)


def _library(value: Any) -> str:
    return type(value).__module__.partition(".")[0]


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
    return open_array(rows)


def _open_floats(X: Any, names: list[Any]) -> Reader | None:
    """Open columns that are all of one type of float, which need no check.

    Files come as such frames, from many threads, and the checks would hold the GIL.
    """
    if (library := _library(X)) not in ("pandas", "polars", "pyarrow"):
        return None
    own, types = (X.schema.names, X.schema.types) if library == "pyarrow" else (X.columns, X.dtypes)
    own = own.tolist() if library == "pandas" else own
    kinds = dict(zip(own, types, strict=True))
    distinct = set(map(kinds.get, names))
    kind = distinct.pop() if len(distinct) == 1 else None
    if (dtype := _FLOATS.get(str(kind).lower())) is None or len(kinds) < len(own):
        return None
    if library != "pandas":
        return ColumnReader(X, names, dtype)
    # Two conversions of a row share their memory only if the frame is a single block.
    is_plain = own == names and isinstance(kind, np.dtype)
    if is_plain and np.may_share_memory((row := X.iloc[:1]).to_numpy(), row.to_numpy()):
        reader = ArrayReader(X.to_numpy())
        reader.names = names
        return reader
    return PandasReader(X, names, dtype)


def _open_frame(X: Any, names: list[Any], locate: Callable[[int], str], width: int) -> Reader:
    if (reader := _open_floats(X, names)) is not None:
        return reader
    import narwhals.stable.v2 as nw

    if type(X).__name__ == "RecordBatch":
        import pyarrow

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


def open_reader(
    X: Any,
    names: list[Any] | None,
    arrays: Arrays = HOST,
    locate: Callable[[int], str] = Reader.locate,
    width: int = 0,
) -> Reader:
    """Return a reader for the named columns of a frame, or for an array if there are no names.

    An error says why they are not a numeric matrix. ``width`` is that of a column of lists that
    are all null.
    """
    reader = arrays.open(X) if names is None else _open_frame(X, names, locate, width)
    reader.locate = locate
    require_matrix(reader.shape)
    return reader


def read_side(X: Any, column: str, locate: Callable[[int], str] = Reader.locate) -> np.ndarray:
    """Return the side array in a frame's column: (N,) for numbers, and (N, M) for lists."""
    reader = open_reader(X, [column], HOST, locate)
    if (values := reader.view(reader.dtype)) is None:
        columns = reader.columns()  # one that needs no conversion is not copied
        values = reader.read(0, reader.shape[0], FLOAT64) if columns is None else columns.first()
    return values[:, 0] if values.shape[1:] == (1,) else values
