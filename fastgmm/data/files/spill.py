"""CSV files parsed once into a temporary file, which every later pass reads instead."""

import mmap
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from fastgmm.data.files.base import BATCH_BYTES, PIECE_BYTES, Piece, Rows, group_runs
from fastgmm.data.files.cells import LosslessType, restore
from fastgmm.data.files.csv_file import CsvTable
from fastgmm.data.read_ahead import read_ahead


class _Extent(NamedTuple):
    """One serialised batch."""

    offset: int
    size: int
    first_row: int
    n_rows: int


class Spill:
    """Some columns of all CSV files of a scan. It is written once and then only read."""

    def __init__(
        self, sources: Sequence[CsvTable], numbers: Sequence[str], texts: Sequence[str]
    ) -> None:
        self._numbers, self._texts = list(numbers), list(texts)
        self._schema = pa.schema(
            [(name, pa.float64()) for name in numbers] + [(name, pa.string()) for name in texts]
        )
        # A kept column's type is known only at the end of the last file, so it waits as text.
        self._lossless = {name: LosslessType() for name in texts}
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (it lives as long as the spill)
        self.close = weakref.finalize(self, self._file.close)
        try:
            self._extents = {source: self._write(source) for source in sources}
            self._file.flush()
        except BaseException:
            self.close()
            raise

    def covers(self, numbers: Sequence[str], texts: Sequence[str]) -> bool:
        """Tell whether the spill has these columns in these forms."""
        return set(numbers) <= set(self._numbers) and set(texts) <= set(self._texts)

    def rows(self, source: CsvTable, numbers: Sequence[str], texts: Sequence[str]) -> Rows:
        """Return one file's pieces."""
        types = {name: self._lossless[name].type for name in texts}
        extents, pieces = self._extents[source], []
        for run in group_runs([extent.size for extent in extents], PIECE_BYTES):
            chosen = extents[run.start : run.stop]
            read = partial(self._read, chosen, numbers, types)
            locate = partial(_locate, source, chosen[0].first_row)
            pieces.append(Piece(sum(extent.n_rows for extent in chosen), read, locate))
        return Rows(dict.fromkeys(numbers, pa.float64()) | types, pieces)

    def _write(self, source: CsvTable) -> list[_Extent]:
        extents, first_row = [], 0
        for batch in read_ahead([self._batches(source)], 1, 2):
            data = batch.serialize()
            extents.append(_Extent(self._file.tell(), data.size, first_row, batch.num_rows))
            self._file.write(data)
            first_row += batch.num_rows
        return extents

    def _batches(self, source: CsvTable) -> Iterator[pa.RecordBatch]:
        """Parse a file, and join its blocks into batches of the usual size."""
        blocks, size = [], 0
        for arrays, mark in source.parse(self._numbers, self._texts):
            for name, cells in zip(self._texts, arrays[len(self._numbers) :], strict=True):
                self._lossless[name].observe(cells, mark)
            blocks.append(pa.RecordBatch.from_arrays(arrays, schema=self._schema))
            size += blocks[-1].nbytes
            if size >= BATCH_BYTES:
                yield from self._join(blocks)
                blocks, size = [], 0
        yield from self._join(blocks)

    def _join(self, blocks: list[pa.RecordBatch]) -> list[pa.RecordBatch]:
        return pa.Table.from_batches(blocks).combine_chunks().to_batches() if blocks else []

    def _read(
        self, extents: Sequence[_Extent], numbers: Sequence[str], types: dict[str, pa.DataType]
    ) -> Iterator[pa.RecordBatch]:
        for extent in extents:
            batch = pa.ipc.read_record_batch(self._load(extent), self._schema)
            arrays = [batch.column(name) for name in numbers]
            arrays += [restore(batch.column(name), type_) for name, type_ in types.items()]
            yield pa.RecordBatch.from_arrays(arrays, [*numbers, *types])

    def _load(self, extent: _Extent) -> pa.Buffer:
        if self._file.closed:
            raise ValueError("The scan was closed while its pieces were still in use.")
        # A brief mapping shares no file position with other threads or with forked processes.
        lead = extent.offset % mmap.ALLOCATIONGRANULARITY
        with mmap.mmap(
            self._file.fileno(),
            lead + extent.size,
            access=mmap.ACCESS_READ,
            offset=extent.offset - lead,
        ) as mapped:
            return pa.py_buffer(mapped[lead:])


def _locate(source: CsvTable, first_row: int, row: int) -> str:
    return source.locate(first_row + row)
