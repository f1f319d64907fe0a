"""The files of a `Scan`, as a source."""

import numpy as np

from fastgmm.data.files.scan import Scan
from fastgmm.data.local import Local, Partition
from fastgmm.data.source import Request


def _features(scan: Scan, request: Request) -> list[str]:
    wanted = request.names
    # Columns that the user chose and the model does not have are an error, raised by the caller.
    if wanted and scan.named and (not scan.chosen or set(wanted) <= set(scan.columns)):
        return wanted
    return request.others(scan.columns)


class Scanned(Local):
    """Each piece of each file is a partition."""

    def __init__(self, scan: Scan, request: Request) -> None:
        columns = _features(scan, request)
        numbers = list(dict.fromkeys([*columns, *filter(None, [request.weight_column])]))
        self._scan, self._pieces = scan, scan.pieces(numbers, request.keep or ())
        heads = (chunk for piece in self._pieces for chunk in piece.read() if len(chunk))
        head = next(heads, np.empty((0, len(columns))))
        super().__init__(head, None if isinstance(head, np.ndarray) else columns, request)
        self.names = columns if scan.named and self.n_features == len(columns) else None
        self._know_sizes(piece.n_rows for piece in self._pieces)

    def _partitions(self) -> list[Partition]:
        return [Partition(piece.read, piece.locate) for piece in self._pieces]

    def verify(self) -> None:
        """Raise an error if a file has changed."""
        self._scan.verify()
