"""The files of a `Scan`, as a source."""

from collections.abc import Callable
from typing import Any

import numpy as np

from fastgmm.data.local import Local, Partition
from fastgmm.data.partitioned import Opener
from fastgmm.data.readers import Arrays
from fastgmm.data.source import Request
from fastgmm.data.table import Table
from fastgmm.io.base import abridge
from fastgmm.io.scan import Scan
from fastgmm.kernels.runtime.threads import thread_counter


def _features(scan: Scan, request: Request) -> list[str]:
    wanted = request.names
    # Columns that the user chose and the model does not have are an error, raised by the caller.
    if wanted and scan.named and (not scan.chosen or set(wanted) <= set(scan.columns)):
        return wanted
    return request.others(scan.columns)


class _NamingOpener(Opener):
    def open(self, chunk: Any, locate: Callable[[int], str]) -> Table:
        """Return a table whose errors name the columns, even if it is a matrix."""
        table = super().open(chunk, locate)
        table.reader.names = self.columns
        return table


class Scanned(Local):
    """Each piece of each file is a partition."""

    def __init__(self, scan: Scan, request: Request, arrays: Arrays) -> None:
        columns = _features(scan, request)
        numbers = list(dict.fromkeys([*columns, *request.side_columns.values()]))
        self._scan, threads = scan, thread_counter(request.n_jobs)
        self._pieces = scan.pieces(
            numbers, request.keep or (), as_matrix=not request.side_columns, threads=threads
        )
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
        self._reads_ahead = len(head) < sum(piece.n_rows for piece in self._pieces)
        self._know_sizes(piece.n_rows for piece in self._pieces)

    def _opener(self, n_jobs: int | None) -> Opener:
        opener = super()._opener(n_jobs)
        return _NamingOpener(*opener) if self.names else opener

    def _partitions(self) -> list[Partition]:
        return [Partition(piece.read, piece.locate) for piece in self._pieces]

    def verify(self) -> None:
        """Raise an error if a file has changed."""
        self._scan.verify()
