"""CSV files parsed once into a temporary file, which every later pass reads instead."""

import mmap
import tempfile
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fastgmm.io import base
from fastgmm.io.csv_file import CsvTable
from fastgmm.io.lossless import LosslessType, restore


class _Extent(NamedTuple):
    """One batch: a matrix of numbers, and then the texts in Arrow's serialised form."""

    offset: int
    size: int
    n_rows: int


class Spill:
    """Some columns of all CSV files of a scan. It is written once and then only read."""

    def __init__(
        self,
        sources: Sequence[CsvTable],
        numbers: Sequence[str],
        texts: Sequence[str],
        threads: Callable[[], int],
    ) -> None:
        self._numbers, self._texts = {name: j for j, name in enumerate(numbers)}, list(texts)
        self._schema = pa.schema([(name, pa.string()) for name in texts])
        # A kept column's type is known only at the end of the last file, so it waits as text.
        self._lossless = {name: LosslessType() for name in texts}
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the spill)
        self.close = weakref.finalize(self, self._file.close)
        try:
            self._extents = {source: list(self._write(source, threads)) for source in sources}
            self._file.flush()
        except BaseException:
            self.close()
            raise

    def covers(self, numbers: Sequence[str], texts: Sequence[str]) -> bool:
        """Tell whether the spill has these columns in these forms."""
        return set(numbers) <= set(self._numbers) and set(texts) <= set(self._texts)

    def rows(
        self, source: CsvTable, numbers: Sequence[str], texts: Sequence[str], as_matrix: bool
    ) -> base.Rows:
        """Return one file's pieces, which yield matrices or batches."""
        types = {name: self._lossless[name].type for name in texts}
        extents, how = self._extents[source], (numbers, types, as_matrix)
        limit = base.PIECE_BYTES * source.n_rows / sum((extent.size for extent in extents), 1)
        pieces = [
            source.piece(first, n_rows, self._read, extents[run.start : run.stop], *how)
            for run, first, n_rows in base.group_runs([e.n_rows for e in extents], limit)
        ]
        return pa.schema(dict.fromkeys(numbers, pa.float64()) | types), pieces

    def _write(self, source: CsvTable, threads: Callable[[], int]) -> Iterator[_Extent]:
        """Parse a file, and join its blocks into batches of the usual size."""
        blocks = source.parse(list(self._numbers), self._texts, threads)
        while True:
            offset, n_rows, size, held = self._file.tell(), 0, 0, []
            for matrix, texts, *_ in blocks:
                size += self._file.write(matrix.ravel().data) + sum(cells.nbytes for cells in texts)
                n_rows += len(matrix)
                held.append(texts)
                for name, cells in zip(self._texts, texts, strict=True):
                    self._lossless[name].observe(cells, source.mark)
                if n_rows >= base.batch_rows(size / n_rows):
                    break
            if not n_rows:
                return
            if self._texts:
                columns = [pa.concat_arrays(parts) for parts in zip(*held, strict=True)]
                self._file.write(pa.record_batch(columns, schema=self._schema).serialize())
            yield _Extent(offset, self._file.tell() - offset, n_rows)

    def _read(
        self,
        extents: Sequence[_Extent],
        numbers: Sequence[str],
        types: dict[str, pa.DataType],
        as_matrix: bool,
    ) -> Iterator[pa.RecordBatch | np.ndarray]:
        positions, width = [self._numbers[name] for name in numbers], len(self._numbers)
        is_whole = positions == list(range(width))
        for extent in extents:
            stored = self._load(extent)
            matrix = np.ndarray((extent.n_rows, width), buffer=stored)
            if as_matrix:
                yield matrix if is_whole else matrix.take(positions, axis=1)
                continue
            arrays = [pa.array(column, from_pandas=True) for column in matrix.T[positions]]
            if types:
                texts = pa.ipc.read_record_batch(bytes(stored[matrix.nbytes :]), self._schema)
                arrays += [restore(texts.column(name), type_) for name, type_ in types.items()]
            yield pa.RecordBatch.from_arrays(arrays, [*numbers, *types])

    def _load(self, extent: _Extent) -> memoryview:
        if self._file.closed:
            raise ValueError("The scan was closed while its pieces were still in use.")
        # A mapping shares no file position with other threads or with forked processes. It ends
        # with its batch, so the pages do not stay resident.
        lead = extent.offset % mmap.ALLOCATIONGRANULARITY
        size, offset = lead + extent.size, extent.offset - lead
        mapped = mmap.mmap(self._file.fileno(), size, access=mmap.ACCESS_READ, offset=offset)
        return memoryview(mapped)[lead:]
