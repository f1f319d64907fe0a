"""A series of Arrow batches, kept in a temporary file."""

import tempfile
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import pyarrow as pa

from fastgmm.io.base import PIECE_BYTES, Piece, group_runs

_CHUNK_BYTES = 2**22  # smaller ones do not pay for a pass's set-up


def joined(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Join small batches, and drop empty ones."""
    held, size = [], 0
    for batch in filter(len, batches):
        held.append(batch)
        if (size := size + batch.nbytes) >= _CHUNK_BYTES:
            yield pa.Table.from_batches(held).combine_chunks()
            held, size = [], 0
    if held:
        yield pa.Table.from_batches(held).combine_chunks()


def _locate(first_row: int, row: int) -> str:
    return f"row {first_row + row}"


class _Store:
    """An anonymous file of tables. It is closed when the last piece that reads it is dropped."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def append(self, table: pa.Table) -> tuple[int, int]:
        """Write a table as a stream of its own, as dictionaries may differ. Return its extent."""
        offset = self._file.tell()
        with pa.ipc.new_stream(self._file, table.schema) as writer:
            writer.write(table)
        return offset, self._file.tell() - offset

    def read(self, extents: Sequence[tuple[int, int]]) -> Iterator[pa.Table]:
        for offset, size in extents:
            with self._lock:
                self._file.seek(offset)
                stored = self._file.read(size)
            yield pa.ipc.open_stream(stored).read_all()


def spool(tables: Iterable[pa.Table]) -> list[Piece]:
    """Write tables to disk, and return the pieces that read them back."""
    store, extents, counts = _Store(), [], []
    for table in tables:
        extents.append(store.append(table))
        counts.append(len(table))
    limit = PIECE_BYTES * sum(counts) / sum((size for _, size in extents), 1)
    return [
        Piece(n_rows, partial(store.read, extents[run.start : run.stop]), partial(_locate, first))
        for run, first, n_rows in group_runs(counts, limit)
    ]
