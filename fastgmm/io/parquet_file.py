"""A Parquet file, read a few row groups at a time."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import accumulate

import pyarrow as pa
import pyarrow.parquet as pq

from fastgmm.io.arrow_types import computed_type, extension_name, kind_of
from fastgmm.io.base import (
    EMPTY,
    HEAD_ROWS,
    NUMBER,
    PIECE_BYTES,
    Column,
    DataFile,
    Piece,
    Rows,
    StoredTable,
    batch_rows,
    group_runs,
)
from fastgmm.io.counters import has_key_name, is_counter

# Without a buffer, pyarrow loads whole column chunks, however large their row group.
_BUFFER_BYTES = 1 << 16


class ParquetTable(StoredTable):
    """A Parquet file. Its footer is read again when needed, since thousands would add up."""

    def __init__(self, file: DataFile) -> None:
        self.file = file
        with self._open() as parquet:
            schema, empty = parquet.schema_arrow, _empty_columns(parquet.metadata)
            self.n_rows = parquet.metadata.num_rows
        index = (schema.pandas_metadata or {}).get("index_columns", [])
        columns = []
        for field in schema:
            kind = kind_of(field)
            kind = EMPTY if kind == NUMBER and field.name in empty else kind
            columns.append((field.name, Column(kind, field.name in index)))
        super().__init__(file, columns, named=True)
        self._has_pandas_types = any(extension_name(f).startswith("pandas.") for f in schema)

    @contextmanager
    def _open(self, footer: pq.FileMetaData | None = None) -> Iterator[pq.ParquetFile]:
        with self.file.reading(), pa.OSFile(str(self.file.path)) as handle:
            yield pq.ParquetFile(
                handle,
                metadata=footer,
                buffer_size=_BUFFER_BYTES,
                pre_buffer=False,
                page_checksum_verification=True,
            )

    def row_counters(self) -> set[str]:
        """Return the columns that only number the rows, as far as the first rows show."""
        with self._open() as parquet:
            names = [
                field.name
                for field in parquet.schema_arrow
                if self.columns[field.name].kind == NUMBER and field.name not in self.repeated
                if pa.types.is_integer(field.type) or has_key_name(field.name)
            ]
            head = _head(parquet, names)
        return {name for name in names if head and is_counter(name, head[name].to_pylist())}

    def rows(self, numbers: Sequence[str], keep: Sequence[str]) -> Rows:
        """Return the file's pieces."""
        names = [*numbers, *keep]
        if keep and self._has_pandas_types:
            _register_pandas_types()
        with self._open() as parquet:
            footer, schema = parquet.metadata, parquet.schema_arrow
            row_bytes = _row_bytes(parquet, names)
        counts = [footer.row_group(g).num_rows for g in range(footer.num_row_groups)]
        starts = [0, *accumulate(counts)]
        runs = list(group_runs(counts, PIECE_BYTES / row_bytes))
        types = {name: schema.field(name).type for name in names}
        casts = {n: to for n in numbers if (to := computed_type(types[n])) != types[n]}
        shared = footer if len(runs) > 1 else None  # spares each piece the parsing of all others
        pieces = [
            Piece(
                starts[run.stop] - starts[run.start],
                partial(self._read, shared, run, names, casts, batch_rows(row_bytes)),
                partial(self.locate, starts[run.start]),
            )
            for run in runs
            if starts[run.stop] > starts[run.start]
        ]
        return Rows(types | casts, pieces)

    def _read(
        self,
        footer: pq.FileMetaData | None,
        groups: range,
        names: list[str],
        casts: dict[str, pa.DataType],
        step: int,
    ) -> Iterator[pa.RecordBatch]:
        with self._open(footer) as parquet:
            for batch in parquet.iter_batches(step, groups, names, use_threads=False):
                if batch.schema.names != names:  # "a.b" also selects field b of a struct a
                    batch = batch.select(names)
                for name, type_ in casts.items():
                    column = batch.column(name).cast(type_, safe=False)
                    batch = batch.set_column(names.index(name), name, column)
                yield batch


def _register_pandas_types() -> None:
    """Have kept periods come back as periods, also where pandas has not been used yet."""
    with suppress(ImportError):
        import pandas

        pa.array(pandas.PeriodIndex([], freq="D"))


def _head(parquet: pq.ParquetFile, names: list[str]) -> pa.RecordBatch | None:
    if not names or not parquet.metadata.num_rows:
        return None
    return next(parquet.iter_batches(HEAD_ROWS, columns=names, use_threads=False)).select(names)


def _empty_columns(footer: pq.FileMetaData) -> set[str]:
    """Return the columns that the footer's statistics show to hold only nulls."""
    groups = [footer.row_group(g) for g in range(footer.num_row_groups)]

    def is_empty(group: pq.RowGroupMetaData, j: int) -> bool:
        statistics = group.column(j).statistics
        return statistics is not None and statistics.null_count == group.num_rows

    columns = range(footer.num_columns if footer.num_rows else 0)
    return {footer.schema.column(j).path for j in columns if all(is_empty(g, j) for g in groups)}


def _row_bytes(parquet: pq.ParquetFile, names: list[str]) -> float:
    """Estimate the size in memory of one row of some columns."""
    schema, footer = parquet.schema_arrow, parquet.metadata
    fixed = {name for name in names if pa.types.is_primitive(schema.field(name).type)}
    size = sum(max(1, schema.field(name).type.bit_width // 8) for name in fixed)
    varying = [name for name in names if name not in fixed]
    if (head := _head(parquet, varying)) is None:
        return max(1, size)
    # The footer understates repeated values, and the first rows may be unlike the rest.
    leaves = [j for j, path in enumerate(parquet.reader.column_paths) if path[0] in varying]
    groups = map(footer.row_group, range(footer.num_row_groups))
    stored = sum(group.column(j).total_uncompressed_size for group in groups for j in leaves)
    return size + max(1, stored / footer.num_rows, head.nbytes / head.num_rows)
