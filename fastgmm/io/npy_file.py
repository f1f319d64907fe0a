"""A .npy file, read by ranges: a mapping would keep every page it touched resident."""

from collections.abc import Iterator
from io import BufferedReader

import numpy as np
import pyarrow as pa

from fastgmm.io import base
from fastgmm.io.base import Column, DataFile, Rows, StoredTable
from fastgmm.io.counters import has_key_name, is_counter
from fastgmm.io.kinds import LIST, NUMBER, OTHER_VECTOR, TEXT, TIMESTAMP

_LONGEST_HEADER = 1 << 22  # NumPy's own limit is reached by a few hundred fields
_KINDS = dict.fromkeys("biuf", NUMBER) | {"S": TEXT, "U": TEXT, "m": TIMESTAMP, "M": TIMESTAMP}


def _open(file: DataFile) -> np.memmap:
    """Map the file, which reads its header alone."""
    try:
        array = np.lib.format.open_memmap(file.path, "r", max_header_size=_LONGEST_HEADER)
    except OSError:
        raise
    except Exception as error:  # a damaged header fails in Python's parser, in many ways
        raise ValueError(
            f"{file} is truncated, has a damaged header, holds pickled objects, or is not a .npy "
            f"file: {error}"
        ) from None
    if spare := file.size - array.offset - array.nbytes:
        raise ValueError(
            f"{file} has {spare:,} bytes after its array of shape {array.shape}. Its header is "
            "damaged, or it holds several arrays. Save each to a file of its own."
        )
    if array.ndim not in ((1,) if array.dtype.names else (1, 2)):
        raise ValueError(f"{file} has shape {array.shape}, which is not rows by columns.")
    if not array.dtype.names and _kind(array.dtype) != NUMBER:
        raise ValueError(f"{file} holds {array.dtype}, not real numbers.")
    return array


class NpyTable(StoredTable):
    """A matrix, a single column, or a structured array."""

    def __init__(self, file: DataFile) -> None:
        with file.reading():
            array = _open(file)
        self._dtype, self._offset, self.n_rows = array.dtype, array.offset, len(array)
        self._width = array.shape[1] if array.ndim == 2 else 1
        self._row_bytes, self._by_column = self._width * array.itemsize, array.flags.fnc
        fields = {name: array.dtype[name] for name in array.dtype.names or ()}
        self._dtypes = fields or {base.position_name(j): array.dtype for j in range(self._width)}
        columns = ((name, Column(_kind(dtype))) for name, dtype in self._dtypes.items())
        super().__init__(file, columns, named=bool(fields))

    def row_counters(self) -> set[str]:
        """Return the columns that only number the rows, as far as the first rows show."""
        names = [n for n, t in self._dtypes.items() if t.kind in "iu" + "f" * has_key_name(n)]
        heads = self._batches(0, min(self.n_rows, base.HEAD_ROWS), names)
        head = next(heads).to_pydict() if names and self.n_rows else {}
        return {name for name, cells in head.items() if is_counter(name, cells)}

    def rows(self, names: list[str], as_matrix: bool) -> Rows:
        """Return the file's pieces. A plain array can yield matrices instead of batches."""
        as_matrix, step = as_matrix and not self.named, max(1, base.PIECE_BYTES // self._row_bytes)
        read = self._matrices if as_matrix else self._batches
        runs = [(at, min(step, self.n_rows - at)) for at in range(0, self.n_rows, step)]
        with self.file.reading():
            empty = {n: _to_arrow(np.empty(0, self._dtypes[n])) for n in names if not as_matrix}
        return pa.table(empty).schema, [self.piece(*run, read, *run, names) for run in runs]

    def _matrices(self, start: int, n_rows: int, names: list[str]) -> Iterator[np.ndarray]:
        """Yield the named columns of a plain array, or one column of a structured one's records."""
        positions = {name: j for j, name in enumerate(self.columns)}
        columns = [0] if self.named else [positions[name] for name in names]
        is_whole, step = columns == list(range(self._width)), base.batch_rows(self._row_bytes)
        with self.file.reading(), self.file.path.open("rb") as handle:
            for first in range(start, start + n_rows, step):
                count = min(step, start + n_rows - first)
                if self._by_column:
                    matrix = np.empty((count, len(columns)), self._dtype, order="F")
                    for column, j in zip(matrix.T, columns, strict=True):
                        self._fill(handle, column, j * self.n_rows + first)
                else:
                    matrix = np.empty((count, self._width), self._dtype)
                    self._fill(handle, matrix, first * self._width)
                    matrix = matrix if is_whole else matrix.take(columns, axis=1)
                yield matrix.astype(_computed(self._dtype), copy=False)

    def _fill(self, handle: BufferedReader, array: np.ndarray, first_item: int) -> None:
        handle.seek(self._offset + first_item * self._dtype.itemsize)
        if handle.readinto(array.view(np.uint8).data) != array.nbytes:
            raise EOFError("it ends before its last row")

    def _batches(self, start: int, n_rows: int, names: list[str]) -> Iterator[pa.RecordBatch]:
        for matrix in self._matrices(start, n_rows, names):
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
