"""Arrow datasets, Polars lazy frames and DuckDB relations, as streams of Arrow batches."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from fastgmm.data.features import choose_features, stored_index
from fastgmm.data.local import Local, Partition
from fastgmm.data.readers import Arrays
from fastgmm.data.source import ColumnsTask, Request
from fastgmm.io.arrow_types import kind_of
from fastgmm.io.base import Piece, batch_rows
from fastgmm.io.counters import has_key_name
from fastgmm.io.kinds import NUMBER, VECTORS
from fastgmm.io.spool import joined, spool

_RAGGED_ROWS = 2048  # in a batch of rows whose size is unknown


class LazyTable(Local):
    """One partition, of which another library reads only the columns in use."""

    _reads_ahead = False  # the libraries have threads of their own
    _partition_keys: Sequence[str] = ()

    def __init__(self, X: Any, request: Request, arrays: Arrays) -> None:
        self._X, schema = X, self._schema(X)
        self._empty = pa.Table.from_batches([], schema)
        features = choose_features(self._empty, schema.names, request, self._reasons_against)
        roles = [*features, *request.side_columns.values(), *(request.keep or ())]
        self._used = list(dict.fromkeys(roles))
        if repeated := [name for name in self._used if schema.get_field_index(name) < 0]:
            raise ValueError(f"X has several columns named {repeated[0]!r}. Rename them.")
        is_flat = all(kind_of(schema.field(name)) == NUMBER for name in self._used)
        self._batch_rows = min(batch_rows(8 * len(self._used)), 2**16 if is_flat else _RAGGED_ROWS)
        self._spooled: list[Piece] | None = None
        self._started: list[Iterator[Any]] = []
        head = self._empty
        if len(features) == 1 and kind_of(schema.field(features[0])) in VECTORS:
            head = self._peek()  # only rows show the width of lists
        super().__init__(head, features, request, arrays)

    @staticmethod
    @abstractmethod
    def _schema(X: Any) -> pa.Schema: ...

    @abstractmethod
    def _batches(self) -> Iterable[pa.RecordBatch]:
        """Read the columns in use, from the first row on."""

    def _reasons_against(self, frame: Any, names: Sequence[str]) -> dict[str, str]:
        """Leave out what `scan` does, as far as the schema shows it."""
        reasons = stored_index(frame, names) | dict.fromkeys(self._partition_keys, "partition key")
        for field in frame.schema:
            if (kind := kind_of(field)) not in (NUMBER, *VECTORS):
                reasons[field.name] = kind
            elif pa.types.is_integer(field.type) and has_key_name(field.name):
                reasons[field.name] = "key"
        return reasons

    def _peek(self) -> Any:
        """Return the first chunk. The reading goes on as the first pass."""
        chunks = self._read()
        if (first := next(chunks, None)) is None:
            return self._empty
        self._started.append(chain([first], chunks))
        return first

    def _read(self) -> Iterator[Any]:
        return self._started.pop() if self._started else joined(self._batches())

    def _partitions(self) -> list[Partition]:
        if self._spooled is None:
            return [Partition(self._read, "row {}".format)]
        return [Partition(piece.read, piece.locate) for piece in self._spooled]

    def _nothing_kept(self) -> dict[str, Any]:
        return {name: pa.array([], self._empty[name].type) for name in self._request.keep or ()}


class ArrowDataset(LazyTable):
    """A dataset or a scanner. Its rows have a fixed order, so each pass reads them again."""

    def __init__(self, X: Any, request: Request, arrays: Arrays) -> None:
        keys = getattr(getattr(X, "partitioning", None), "schema", None)
        if keys is not None and len(keys) < len(X.schema):  # with no keys, it lists all columns
            self._partition_keys = keys.names
        super().__init__(X, request, arrays)

    @staticmethod
    def _schema(X: Any) -> pa.Schema:
        return X.projected_schema if hasattr(X, "projected_schema") else X.schema

    def _batches(self) -> Iterable[pa.RecordBatch]:
        import pyarrow.dataset as ds

        if isinstance(self._X, ds.Scanner):  # its maker has chosen how it reads
            return (batch.select(self._used) for batch in self._X.to_batches())
        # By default, Arrow holds whole files and reads far ahead of a slow consumer.
        options = {"batch_readahead": 0, "fragment_readahead": 0, "use_threads": False}
        if isinstance(getattr(self._X, "format", None), ds.ParquetFileFormat):
            options["fragment_scan_options"] = ds.ParquetFragmentScanOptions(
                use_buffered_stream=True, buffer_size=2**16, pre_buffer=False
            )
        return self._X.to_batches(columns=self._used, batch_size=self._batch_rows, **options)


class Query(LazyTable):
    """Each run may be dear, and may give other rows or another order. So a fit runs it once."""

    def __init__(self, X: Any, request: Request, arrays: Arrays) -> None:
        for name, values in request.side_arrays.items():
            if np.ndim(values):
                raise ValueError(
                    f"A query need not keep the order of its rows, so {name} must be the name of "
                    "a column."
                )
        super().__init__(X, request, arrays)

    def hold_still(self) -> None:
        """Keep the result on disk."""
        if self._spooled is None:
            self._spooled = spool(self._read())
            self._know_sizes(piece.n_rows for piece in self._spooled)


class PolarsQuery(Query):
    """A lazy frame, on the streaming engine."""

    def __init__(self, X: Any, request: Request, arrays: Arrays) -> None:
        import polars as pl

        # Arrow has no integers of 128 bits.
        super().__init__(X.cast({pl.Int128: pl.Decimal(38, 0)}), request, arrays)

    @staticmethod
    def _schema(X: Any) -> pa.Schema:
        import polars as pl

        return pl.DataFrame(schema=X.collect_schema()).to_arrow().schema

    def _batches(self) -> Iterable[pa.RecordBatch]:
        import polars as pl

        # By position, since a name may look like a pattern.
        used = self._X.select(pl.nth(list(map(self._empty.schema.get_field_index, self._used))))
        for frame in used.collect_batches(chunk_size=self._batch_rows):
            yield from frame.to_arrow().to_batches()


class DuckDbQuery(Query):
    """A relation."""

    @staticmethod
    def _schema(X: Any) -> pa.Schema:
        return X.limit(0).to_arrow_table().schema

    def _batches(self) -> Iterable[pa.RecordBatch]:
        quoted = ", ".join('"' + name.replace('"', '""') + '"' for name in self._used)
        return self._X.project(quoted).to_arrow_reader(self._batch_rows)

    def annotate(self, task: ColumnsTask) -> Any:
        """Run the query to its end first, since the connection's next one would cut it short."""
        self.hold_still()
        return super().annotate(task)
