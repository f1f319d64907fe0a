"""What all formats share: a file's identity, its columns, and pieces of its rows."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastgmm.io.kinds import NUMBER

if TYPE_CHECKING:  # the estimators import this module, and importing pyarrow starts a thread
    import pyarrow as pa

logger = logging.getLogger("fastgmm")

_BATCH_BYTES, _WIDE_BATCH_BYTES, _LEAST_BATCH_ROWS = 4 << 20, 16 << 20, 2048
PIECE_BYTES = 32 << 20
HEAD_ROWS = 200  # enough to tell what a column holds, and cheap over thousands of files


class Piece(NamedTuple):
    """Consecutive rows of one file: the unit of parallel work."""

    n_rows: int
    read: Callable[[], Iterator["pa.RecordBatch | np.ndarray"]]  # replayable, from any thread
    locate: Callable[[int], str]  # names a row of the piece for an error message; may be slow


Rows = tuple["pa.Schema", list[Piece]]  # some columns of one file


class Column(NamedTuple):
    """What one file holds under one name."""

    kind: str
    is_index: bool = False  # the writer marked it as the rows' labels
    example: str = ""  # a cell that shows the kind, for error messages


class DataFile:
    """A file as it was when it was found."""

    def __init__(self, path: Path) -> None:
        self.label = str(path)
        self.path = path.absolute()  # the working directory may change between passes
        self._stamp = self._read_stamp()
        self.size = self._stamp[0]

    def __str__(self) -> str:
        """Return the path as the user spelled it."""
        return self.label

    def _read_stamp(self) -> tuple[int, int]:
        try:
            status = self.path.stat()
        except FileNotFoundError:
            raise FileNotFoundError(f"{self} is missing.") from None
        return status.st_size, status.st_mtime_ns

    def verify(self) -> None:
        """Raise if the file is missing or has changed."""
        if self._read_stamp() != self._stamp:
            raise ValueError(f"{self} has changed since it was scanned. Scan it again.")

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Verify the file before and after a read, and name it in the libraries' errors."""
        from pyarrow import ArrowException

        self.verify()
        try:
            yield
        except (ArrowException, OSError, EOFError) as error:
            self.verify()
            if isinstance(error, PermissionError | MemoryError):
                raise
            raise ValueError(f"{self} cannot be read; it may be truncated: {error}") from None
        self.verify()


class StoredTable(ABC):
    """The table in one file. It holds no file descriptor."""

    n_rows: int
    empty_records = np.empty(0, np.intp)  # for each, the number of rows before it

    def __init__(self, file: DataFile, columns: Iterable[tuple[str, Column]], named: bool) -> None:
        self.file, self.named = file, named
        self.columns: dict[str, Column] = {}
        self.repeated: set[str] = set()
        for name, column in columns:
            if name in self.columns:
                self.repeated.add(name)
            # A numeric namesake wins, so that choosing features runs into the repeat.
            if name not in self.columns or column.kind == NUMBER:
                self.columns[name] = column

    @abstractmethod
    def row_counters(self) -> set[str]:
        """Return the columns that only number the rows, as far as the first rows show."""

    def locate(self, first_row: int, row: int) -> str:
        """Name a row of a piece that starts at ``first_row``. Rows count from 0, as in NumPy."""
        return f"{self.file}, row {first_row + row}"

    def piece(self, first_row: int, n_rows: int, read: Callable[..., Any], *args: Any) -> Piece:
        """Return the piece that ``read(*args)`` yields."""
        return Piece(n_rows, partial(read, *args), partial(self.locate, first_row))


def position_name(position: int) -> str:
    """Return the name of a column in a file that has no names."""
    return f"x{position}"


def batch_rows(row_bytes: float) -> int:
    """Return the rows in a batch. Wide ones are larger, since each costs D x D work of its own."""
    least = min(_LEAST_BATCH_ROWS, _WIDE_BATCH_BYTES / row_bytes)
    return int(max(1, least, _BATCH_BYTES / row_bytes))


def group_runs(counts: Sequence[int], limit: float) -> Iterator[tuple[range, int, int]]:
    """Group parts into runs of ``limit`` rows, and give each one's first row and row count."""
    start = first_row = total = 0
    for stop, count in enumerate(counts, 1):
        total += count
        if total >= limit or (total and stop == len(counts)):
            yield range(start, stop), first_row, total
            start, first_row, total = stop, first_row + total, 0


def abridge(items: Iterable[str], limit: int = 12) -> str:
    """Join items for a message, which must stay readable with thousands of them."""
    items = list(items)
    rest = f" and {len(items) - limit:,} more" if len(items) > limit else ""
    return ", ".join(items[:limit]) + rest
