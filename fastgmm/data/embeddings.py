"""Readers for a column in which each cell is a whole row. A missing cell is a row of NaN."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from fastgmm.data.kinds import first_cell, library
from fastgmm.data.readers import ArrayReader, Reader, as_array, precision_of


class _EmbeddingReader(Reader):
    row_major = True

    def __init__(self, cells: Any, name: Any, width: int, item: np.dtype) -> None:
        self._column, self._name = cells, name
        self.shape, self.dtype = (len(cells), width), precision_of(item)

    def _require_width(self, lengths: np.ndarray, rows: np.ndarray) -> None:
        if len(odd := np.flatnonzero(lengths != self.shape[1])):
            raise ValueError(
                f"Column {self._name!r} must hold lists of one length, but has {lengths[odd[0]]} "
                f"values at {self.locate(rows[odd[0]])}, after rows of {self.shape[1]}."
            )

    def _cells(self, start: int, stop: int, column: int) -> Iterable[Any]:
        return ()  # the errors of `_convert` name their row


class _ObjectReader(_EmbeddingReader):
    """A pandas column of lists or arrays."""

    def _convert(self, start: int, stop: int, memory: np.ndarray) -> np.ndarray:
        cells, matrix = self._column.iloc[start:stop], memory.reshape(stop - start, self.shape[1])
        matrix[missing := cells.isna().to_numpy()] = np.nan
        present = np.flatnonzero(~missing)
        for row, cell in zip(present.tolist(), cells.to_numpy()[present], strict=True):
            values = as_array(cell)
            if values.shape != self.shape[1:]:
                self._require_width(np.array([values.size]), np.array([start + row]))
            try:
                if values.dtype.kind in "cmMSU":
                    raise TypeError(f"it holds {values.dtype}")
                matrix[row] = values
            except (TypeError, ValueError) as error:
                place = self.locate(start + row)
                message = f"Column {self._name!r} has no list of real numbers at {place}: {error}"
                raise ValueError(message) from None
            if isinstance(cell, np.ma.MaskedArray):
                matrix[row, np.ma.getmaskarray(cell)] = np.nan
        return matrix


class _ListReader(_EmbeddingReader):
    """An Arrow column of lists."""

    def values(self, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the positions and the values of the rows that are not null."""
        import pyarrow.compute as pc

        cells = self._column.slice(start, stop - start)
        present = np.flatnonzero(np.asarray(pc.is_valid(cells)))
        self._require_width(np.asarray(pc.list_value_length(cells).drop_null()), start + present)
        return present, np.asarray(pc.list_flatten(cells)).reshape(len(present), self.shape[1])

    def _convert(self, start: int, stop: int, memory: np.ndarray) -> np.ndarray:
        (present, values), matrix = self.values(start, stop), memory.reshape(-1, self.shape[1])
        if len(present) == len(matrix):
            matrix[...] = values
        else:
            matrix[...], matrix[present] = np.nan, values
        return matrix


def _open_lists(column: Any, name: Any, locate: Callable[[int], str], width: int) -> Reader:
    import pyarrow as pa
    import pyarrow.compute as pc

    chunks = [getattr(chunk, "storage", chunk) for chunk in getattr(column, "chunks", [column])]
    column = pa.chunked_array(chunks, getattr(column.type, "storage_type", column.type))
    lengths = (pc.list_value_length(chunk).drop_null() for chunk in chunks)
    width = next((own[0].as_py() for own in lengths if len(own)), width)
    item = column.type.value_type
    item = np.dtype(f"f{item.byte_width}" if pa.types.is_floating(item) else float)
    reader = _ListReader(column, name, getattr(column.type, "list_size", width), item)
    reader.locate = locate
    is_one_buffer = len(chunks) == 1 and not (column.null_count or chunks[0].values.null_count)
    if is_one_buffer and pa.types.is_floating(column.type.value_type):
        return ArrayReader(reader.values(0, len(column))[1])
    return reader


def open_embedding(column: Any, name: Any, locate: Callable[[int], str], width: int) -> Reader:
    """Open a pandas, Polars or Arrow column. ``width`` is that of one whose cells are all null."""
    if library(column) == "polars":
        column = column.to_frame().to_arrow().column(0)
    elif hasattr(column, "iloc"):
        if not hasattr(column.dtype, "pyarrow_dtype"):
            first = np.empty(width) if (cell := first_cell(column)) is None else as_array(cell)
            return _ObjectReader(column, name, len(first), first.dtype)
        column = column.array.__arrow_array__()
    return _open_lists(column, name, locate, width)
