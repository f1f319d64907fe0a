"""The files of a `Scan`, as a source."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from fastgmm.data.local import Local, Partition
from fastgmm.data.partitioned import Opener
from fastgmm.data.readers import Arrays
from fastgmm.data.source import ColumnsTask, Request, RowTask
from fastgmm.data.table import Table
from fastgmm.io.base import abridge
from fastgmm.io.choice import EXCLUDED
from fastgmm.io.scan import Scan
from fastgmm.kernels.runtime.threads import thread_counter


def _features(scan: Scan, request: Request) -> list[str]:
    """Return the model's columns if they can be found by name, and otherwise the scan's own."""
    own = request.others(scan.columns)
    if names := request.names:
        # Columns that the user chose and the model does not have are an error, raised later.
        return names if scan.named and (not scan.chosen or set(names) <= set(scan.columns)) else own
    wanted = list(map(str, request.columns or ()))
    if not wanted or scan.chosen:
        return own
    usable = {*scan.columns, *(name for name, why in scan.left_out.items() if why != EXCLUDED)}
    # Other columns may stand in by position, unless the model took its own in another order.
    is_in_order = wanted == sorted(wanted, key=lambda name: (len(name), name))
    return own if is_in_order and not usable.issuperset(wanted) else wanted


def _without(values: Any, n_rows: int, empty_records: np.ndarray) -> Any:
    """Drop the values that stand beside records of empty cells, if an array has any for them."""
    if np.ndim(values) == 0 or len(values) <= n_rows:
        return values
    positions = empty_records + np.arange(len(empty_records))
    return np.delete(np.asanyarray(values), positions[positions < len(values)], axis=0)


class _NamingOpener(Opener):
    def open(self, chunk: Any, locate: Callable[[int], str]) -> Table:
        """Return a table whose errors name the columns, even if it is a matrix."""
        table = super().open(chunk, locate)
        table.reader.names = self.columns
        return table


class Scanned(Local):
    """Each piece of each file is a partition.

    No pass sees a CSV record of empty cells. Per-row results get its place back afterwards.
    """

    def __init__(self, scan: Scan, request: Request, arrays: Arrays) -> None:
        columns = _features(scan, request)
        scan.require_features(columns)
        numbers = list(dict.fromkeys([*columns, *request.side_columns.values()]))
        self._scan, threads = scan, thread_counter(request.n_jobs)
        self._pieces = scan.pieces(
            numbers, request.keep or (), as_matrix=not request.side_columns, threads=threads
        )
        n_rows, empty = scan.count_rows()
        if len(empty):
            sides = {name: arrays.fetch(own, name) for name, own in request.sides.items()}
            request = request._replace(
                sides={n: _without(v, n_rows, empty) for n, v in sides.items()}
            )
        # Spreadsheets end files with such records, which matter only where they have a result.
        self._empty_records = empty if request.marginalize else empty[empty < n_rows]
        heads = (chunk for piece in self._pieces for chunk in piece.read() if len(chunk))
        head = next(heads, np.empty((0, len(columns))))
        super().__init__(head, None if isinstance(head, np.ndarray) else columns, request, arrays)
        if request.n_features not in (None, self.n_features) and not (request.names and scan.named):
            raise ValueError(
                f"X has {self.n_features} features, in {abridge(map(repr, columns))}, but the "
                f"model has {request.n_features}. Choose them with columns= or exclude=."
            )
        self._columns = columns  # files of other formats may follow a matrix
        self.names = columns if scan.named and self.n_features == len(columns) else None
        # All columns of a file without names are a bare array, and a wider file is then an error.
        is_bare = not (scan.named or scan.chosen or scan.left_out) and columns == scan.columns
        self.columns = None if is_bare else columns
        self._reads_ahead = len(head) < n_rows
        self._know_sizes(piece.n_rows for piece in self._pieces)

    def _opener(self, n_jobs: int | None) -> Opener:
        opener = super()._opener(n_jobs)
        return _NamingOpener(*opener) if self.names else opener

    def _partitions(self) -> list[Partition]:
        return [Partition(piece.read, piece.locate) for piece in self._pieces]

    def verify(self) -> None:
        """Raise an error if a file has changed."""
        self._scan.verify()

    def per_row(self, task: RowTask, name: str) -> np.ndarray:
        """Return one array."""
        values = super().per_row(task, name)
        if not len(self._empty_records):
            return values
        filler = self._filler(task(self._one_row()))
        return np.insert(values, self._empty_records, filler[0], axis=0)

    def annotate(self, task: ColumnsTask) -> Any:
        """Return a reader of Arrow batches."""
        reader = super().annotate(task)
        if not len(self._empty_records):
            return reader
        added = {name: self._filler(values) for name, values in task(self._one_row()).items()}
        cells = {name: added.get(name, [None]) for name in reader.schema.names}
        filler = pa.RecordBatch.from_pydict(cells, reader.schema)
        return pa.RecordBatchReader.from_batches(reader.schema, self._filled(reader, filler))

    def _one_row(self) -> Table:
        value = np.nan if self.marginalize else 0
        return self.with_rows(np.full((1, self.n_features), value, self.dtype))

    def _filler(self, result: Any) -> Any:
        """Return an empty record's result. It has none unless missing values are allowed."""
        if self.marginalize:
            return result
        return np.full_like(result, np.nan if result.dtype.kind == "f" else -1)

    def _filled(self, reader: Any, filler: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        start, waiting = 0, self._empty_records
        for batch in reader:
            count = np.searchsorted(waiting, start + len(batch), side="right")
            rows = np.insert(np.arange(len(batch)), waiting[:count] - start, len(batch))
            yield from pa.Table.from_batches([batch, filler]).take(rows).to_batches()
            start, waiting = start + len(batch), waiting[count:]
