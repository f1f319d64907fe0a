"""A Parquet file, read a few row groups at a time."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module

import pyarrow as pa
import pyarrow.parquet as pq

from fastgmm.io import base
from fastgmm.io.arrow_types import extension_name, kind_of
from fastgmm.io.base import HEAD_ROWS, Column, DataFile, Rows, StoredTable
from fastgmm.io.counters import has_key_name, is_counter
from fastgmm.io.kinds import EMPTY, NUMBER

# Without a buffer, pyarrow loads whole column chunks, however large their row group.
_BUFFER_BYTES = 1 << 16


class ParquetTable(StoredTable):
    """A Parquet file. Its footer is read again when needed, since thousands would add up."""

    def __init__(self, file: DataFile) -> None:
        self.file = file
        with self._open() as parquet:
            schema, empty = parquet.schema_arrow, _empty_columns(parquet.metadata)
            self.n_rows = parquet.metadata.num_rows
        if any(extension_name(field).startswith("pandas.") for field in schema):
            with suppress(ImportError):  # so that kept periods are periods, whatever was imported
                pa.array(import_module("pandas").PeriodIndex([], freq="D"))
        index = (schema.pandas_metadata or {}).get("index_columns", [])
        kinds = [
            (f.name, EMPTY if f.name in empty and kind_of(f) == NUMBER else kind_of(f))
            for f in schema
        ]
        super().__init__(file, ((name, Column(kind, name in index)) for name, kind in kinds), True)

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

    def rows(self, names: list[str], as_matrix: bool) -> Rows:
        """Return the file's pieces, which always yield batches."""
        with self._open() as parquet:
            footer, row_bytes = parquet.metadata, _row_bytes(parquet, names)
            schema = pa.schema(map(parquet.schema_arrow.field, names))
        counts = [footer.row_group(g).num_rows for g in range(footer.num_row_groups)]
        runs = list(base.group_runs(counts, base.PIECE_BYTES / row_bytes))
        shared = footer if len(runs) > 1 else None  # spares each piece the parsing of all others
        how = shared, names, base.batch_rows(row_bytes)
        return schema, [self.piece(first, n, self._read, run, *how) for run, first, n in runs]

    def _read(
        self, groups: range, footer: pq.FileMetaData | None, names: list[str], step: int
    ) -> Iterator[pa.RecordBatch]:
        with self._open(footer) as parquet:
            for batch in parquet.iter_batches(step, groups, names, use_threads=False):
                # "a.b" also selects field b of a struct a.
                yield batch if batch.schema.names == names else batch.select(names)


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
