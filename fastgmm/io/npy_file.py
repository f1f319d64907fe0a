"""A .npy file, read by ranges: a mapping would keep every page it touched resident."""

from collections.abc import Iterator, Sequence
from functools import partial
from io import BufferedReader

import numpy as np
import pyarrow as pa

from fastgmm.io.base import (
    HEAD_ROWS,
    LIST,
    NUMBER,
    OTHER_VECTOR,
    PIECE_BYTES,
    TEXT,
    TIMESTAMP,
    Column,
    DataFile,
    Piece,
    Rows,
    StoredTable,
    batch_rows,
    position_name,
)
from fastgmm.io.counters import has_key_name, is_counter

_LONGEST_HEADER = 1 << 22  # NumPy's own limit is reached by a few hundred fields
_KINDS = {
    **dict.fromkeys("biuf", NUMBER),
    **dict.fromkeys("SU", TEXT),
    **dict.fromkeys("mM", TIMESTAMP),
}


class NpyTable(StoredTable):
    """A matrix, a single column, or a structured array."""

    def __init__(self, file: DataFile) -> None:
        with file.reading():
            try:
                # This reads the header alone.
                array = np.lib.format.open_memmap(file.path, "r", max_header_size=_LONGEST_HEADER)
            except OSError:
                raise
            except Exception as error:  # a damaged header fails in Python's parser, in many ways
                raise ValueError(
                    f"{file} is truncated, has a damaged header, holds pickled objects, or is not "
                    f"a .npy file: {error}"
                ) from None
        if spare := file.size - array.offset - array.nbytes:
            raise ValueError(
                f"{file} has {spare:,} bytes after its array of shape {array.shape}. Its header "
                "is damaged, or it holds several arrays. Save each to a file of its own."
            )
        fields = array.dtype.names
        if array.ndim not in ((1,) if fields else (1, 2)):
            raise ValueError(f"{file} has shape {array.shape}, which is not rows by columns.")
        if not fields and _kind(array.dtype) != NUMBER:
            raise ValueError(f"{file} holds {array.dtype}, not real numbers.")
        self._dtype, self._offset, self.n_rows = array.dtype, array.offset, len(array)
        self._width = array.shape[1] if array.ndim == 2 else 1
        self._row_bytes = self._width * array.dtype.itemsize
        self._by_column = not array.flags.c_contiguous
        if fields:
            columns = [(name, Column(_kind(array.dtype[name]))) for name in fields]
        else:
            columns = [(position_name(j), Column(NUMBER)) for j in range(self._width)]
        super().__init__(file, columns, named=bool(fields))

    def row_counters(self) -> set[str]:
        """Return the columns that only number the rows, as far as the first rows show."""
        kinds = {name: self._dtype_of(name).kind for name in self.columns}
        names = [n for n, kind in kinds.items() if kind in ("iuf" if has_key_name(n) else "iu")]
        if not names or not self.n_rows:
            return set()
        head = next(self._batches(0, min(self.n_rows, HEAD_ROWS), names)).to_pydict()
        return {name for name, cells in head.items() if is_counter(name, cells)}

    def rows(self, numbers: Sequence[str], keep: Sequence[str], as_matrix: bool) -> Rows:
        """Return the file's pieces. A plain array can yield matrices instead of batches."""
        as_matrix = as_matrix and not self.named
        read = self._matrices if as_matrix else self._batches
        names, step, pieces = [*numbers, *keep], max(1, PIECE_BYTES // self._row_bytes), []
        for start in range(0, self.n_rows, step):
            stop = min(start + step, self.n_rows)
            reader = partial(read, start, stop, names)
            pieces.append(Piece(stop - start, reader, partial(self.locate, start)))
        if as_matrix:
            return Rows({}, pieces)
        with self.file.reading():
            types = {name: _to_arrow(np.empty(0, self._dtype_of(name))).type for name in names}
        return Rows(types, pieces)

    def _dtype_of(self, name: str) -> np.dtype:
        return self._dtype[name] if self.named else self._dtype

    def _matrices(self, start: int, stop: int, names: list[str]) -> Iterator[np.ndarray]:
        """Yield the named columns of a plain array, or one column of a structured one's records."""
        positions = {name: j for j, name in enumerate(self.columns)}
        columns = [0] if self.named else [positions[name] for name in names]
        is_whole, step = columns == list(range(self._width)), batch_rows(self._row_bytes)
        with self.file.reading(), self.file.path.open("rb") as handle:
            for first in range(start, stop, step):
                count = min(step, stop - first)
                if self._by_column:
                    matrix = np.empty((count, len(columns)), self._dtype, order="F")
                    for column, j in zip(matrix.T, columns, strict=True):
                        self._fill(handle, column, j * self.n_rows + first)
                else:
                    matrix = np.empty((count, self._width), self._dtype)
                    self._fill(handle, matrix, first * self._width)
                    matrix = matrix if is_whole else matrix.take(columns, axis=1)
                yield matrix if self.named else matrix.astype(_computed(self._dtype), copy=False)

    def _fill(self, handle: BufferedReader, array: np.ndarray, first_item: int) -> None:
        handle.seek(self._offset + first_item * self._dtype.itemsize)
        if handle.readinto(array.view(np.uint8).data) != array.nbytes:
            raise EOFError("it ends before its last row")

    def _batches(self, start: int, stop: int, names: list[str]) -> Iterator[pa.RecordBatch]:
        for matrix in self._matrices(start, stop, names):
            columns = [matrix[:, 0][name] for name in names] if self.named else list(matrix.T)
            yield pa.RecordBatch.from_arrays([_to_arrow(column) for column in columns], names)


def _kind(dtype: np.dtype) -> str:
    if dtype.ndim and _kind(dtype.base) == NUMBER:
        return LIST if dtype.ndim == 1 else OTHER_VECTOR
    return _KINDS.get(dtype.kind, str(dtype))


def _computed(dtype: np.dtype) -> np.dtype:
    """Return the type in which stored values are handed on."""
    nearest = {np.float16: np.float32, np.longdouble: np.float64}.get(dtype.type)
    return np.dtype(nearest) if nearest else dtype.newbyteorder("=")


def _to_arrow(column: np.ndarray) -> pa.Array:
    if column.ndim == 2:
        return pa.FixedSizeListArray.from_arrays(_to_arrow(column.ravel()), column.shape[1])
    return pa.array(np.ascontiguousarray(column, _computed(column.dtype)))
