"""Readers for data frames. A wide one has thousands of columns, so each costs only a few calls."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

import numpy as np

from fastgmm.data.embeddings import open_embedding
from fastgmm.data.kinds import OBJECTS, SINGLE, first_cell, kinds_of, library
from fastgmm.data.readers import (
    FLOAT32,
    FLOAT64,
    HOST,
    ArrayReader,
    Arrays,
    Reader,
    is_readable,
    require_matrix,
)
from fastgmm.io.base import abridge
from fastgmm.io.kinds import EMPTY, LIST, NUMBER, TEXT, VECTORS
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
        if library(column) == "polars":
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
        return self._to_numpy(cells)

    def _to_numpy(self, cells: Any) -> np.ndarray:
        return cells.to_numpy() if library(cells) == "polars" else np.asarray(cells)


class _MixedArrowReader(ColumnReader):
    """An Arrow table that may have decimals or dictionaries, which NumPy would make objects."""

    def _to_numpy(self, cells: Any) -> np.ndarray:
        is_encoded = hasattr(stored := cells.type, "precision") or hasattr(stored, "index_type")
        return np.asarray(cells.cast("float64") if is_encoded else cells)


def as_one_column(X: Any) -> Any:
    """Return a named series, or any column of lists, as a frame. The rest stays as it is."""
    if isinstance(X, np.ndarray | list | tuple):
        return X
    if library(X) == "narwhals":
        X = X.to_native()
    if hasattr(X, "to_frame") and (hasattr(X, "iloc") or library(X) == "polars"):
        if len(X.shape) != 1:
            return X
        frame = X.to_frame("" if X.name is None else X.name)
    elif library(X) == "pyarrow" and hasattr(X, "null_count"):
        import pyarrow

        frame = pyarrow.table({"": X})
    else:
        return X
    is_named = getattr(X, "name", None) not in (None, "")
    return frame if is_named or kinds_of(frame, [""])[0] in VECTORS else X


def column_names(X: Any) -> list[Any] | None:
    """Return the columns of a data frame or an Arrow batch, and None for anything else."""
    if isinstance(X, np.ndarray | list | tuple):
        return None
    if type(X).__name__ == "RecordBatch":
        return X.schema.names
    import narwhals.stable.v2 as nw  # slow to import, and arrays do not need it

    frame = nw.from_native(X, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise TypeError(f"X is a lazy frame ({type(X).__name__}), which must be collected first.")
    return frame.columns if isinstance(frame, nw.DataFrame) else None


def _open_floats(X: Any, names: list[Any]) -> Reader | None:
    """Open columns that are all of one type of float, which need no check.

    Files come as such frames, from many threads, and the checks would hold the GIL.
    """
    if (home := library(X)) not in ("pandas", "polars", "pyarrow"):
        return None
    own, types = (X.schema.names, X.schema.types) if home == "pyarrow" else (X.columns, X.dtypes)
    own = own.tolist() if home == "pandas" else own
    kinds = dict(zip(own, types, strict=True))
    distinct = set(map(kinds.get, names))
    kind = distinct.pop() if len(distinct) == 1 else None
    if (dtype := _FLOATS.get(str(kind).lower())) is None or len(kinds) < len(own):
        return None
    if home != "pandas":
        return ColumnReader(X, names, dtype)
    # Two conversions of a row share their memory only if the frame is a single block.
    is_plain = own == names and isinstance(kind, np.dtype)
    if is_plain and np.may_share_memory((row := X.iloc[:1]).to_numpy(), row.to_numpy()):
        reader = ArrayReader(X.to_numpy())
        reader.names = names
        return reader
    return PandasReader(X, names, dtype)


def _refuse_embedding_among(names: list[Any], kinds: list[str]) -> None:
    def having(*wanted: str) -> list[Any]:
        return [name for name, kind in zip(names, kinds, strict=True) if kind in wanted]

    choices = [repr([name]) for name in having(LIST)[:3]]
    if plain := having(NUMBER, SINGLE):
        choices.append(f"[{abridge(map(repr, plain))}]")
    raise ValueError(
        f"X has an embedding, {having(*VECTORS)[0]!r}, beside other columns. An embedding must be "
        "a column of flat lists, and the only feature. Select the columns "
        f"{' or '.join(choices) or 'that are'}."
    )


def _is_all_null(column: Any) -> bool:
    if hasattr(column, "iloc"):
        return first_cell(column) is None
    nulls = column.null_count() if library(column) == "polars" else column.null_count
    return nulls == len(column)


def _open_frame(X: Any, names: list[Any], locate: Callable[[int], str], width: int) -> Reader:
    if (reader := _open_floats(X, names)) is not None:
        return reader
    own = Counter(X.schema.names if library(X) == "pyarrow" else X.columns)
    if absent := [name for name in names if name not in own]:
        raise ValueError(f"X lacks the column(s) {absent} from {locate(0)} on.")
    if repeated := [name for name in names if own[name] > 1]:
        raise ValueError(f"X has several columns named {repeated[0]!r}. Rename them.")
    kinds = kinds_of(X, names)
    if kinds == [LIST]:
        return open_embedding(X[names[0]], names[0], locate, width)
    if len(names) == 1 < width and kinds[0] in (EMPTY, OBJECTS) and _is_all_null(X[names[0]]):
        return ArrayReader(np.full((len(X), width), np.nan, FLOAT32))  # of an embedding
    if len(names) > 1 and not set(kinds).isdisjoint(VECTORS):
        _refuse_embedding_among(names, kinds)
    for column, (name, kind) in enumerate(zip(names, kinds, strict=True)):
        if kind in (NUMBER, SINGLE, OBJECTS, EMPTY):
            continue
        # Libraries call a column text when they find no value to tell its type by.
        if not (kind == TEXT and len(X) and _is_all_null(X[name])):
            raise ValueError(
                f"X's column {column} ({name!r}) holds {kind}, not real numbers. "
                "Drop it or encode it."
            )
    dtype = FLOAT32 if set(kinds) <= {SINGLE} else FLOAT64
    readers = {"pyarrow": _MixedArrowReader, "polars": ColumnReader}
    return readers.get(library(X), PandasReader)(X, names, dtype)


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
