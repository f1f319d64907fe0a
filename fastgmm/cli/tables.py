"""Writing batches of rows as Parquet or CSV."""

import csv
import sys
from collections.abc import Iterable, Iterator
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import BinaryIO

import click
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet
from tqdm import tqdm

from fastgmm.cli.messages import printable, tell
from fastgmm.io.atomic import replacing

_FORMULA = r"^(\s*[=+@-]|[\t\r])"
_NUMBER = r"^ *[+-]?([0-9][0-9.,]*|[.,][0-9]+)([eE][+-]?[0-9]+)? *$"


def _inert(text: pa.Array, on_terminal: bool) -> pa.Array:
    """Keep text from acting as a spreadsheet's formula, or as a terminal's command."""
    if pc.any(starts := pc.match_substring_regex(text, _FORMULA)).as_py():
        is_formula = pc.and_not(starts, pc.match_substring_regex(text, _NUMBER))
        text = pc.if_else(is_formula, pc.utf8_replace_slice(text, 0, 0, "'"), text)
    return pc.replace_substring_regex(text, r"\p{Cc}", "\ufffd") if on_terminal else text


def _for_csv(batch: pa.RecordBatch, on_terminal: bool) -> pa.RecordBatch:
    is_, columns = pa.types, []
    for name, column in zip(batch.schema.names, batch.columns, strict=True):
        if is_.is_dictionary(column.type):
            column = column.dictionary_decode()
        if hasattr(column.type, "freq"):  # pandas' periods, which are stored as counts
            column = pa.array(column.to_pandas().astype("string"))
        if not (is_.is_primitive(column.type) or is_.is_decimal(column.type)):
            try:
                column = _inert(column.cast(pa.string()), on_terminal)
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
                raise ValueError(
                    f"CSV cannot hold column {name!r}, which is {column.type}. Write Parquet."
                ) from None
        columns.append(column)
    names = _inert(pa.array(batch.schema.names), on_terminal).to_pylist()
    return pa.RecordBatch.from_arrays(columns, names)


def _write_csv(batches: Iterator[pa.RecordBatch], file: BinaryIO) -> None:
    for number, batch in enumerate(batches):
        options = pyarrow.csv.WriteOptions(include_header=number == 0)
        pyarrow.csv.write_csv(_for_csv(batch, file.isatty()), file, options)
    file.flush()


def _write_parquet(batches: Iterator[pa.RecordBatch], file: BinaryIO) -> None:
    first = next(batches)
    # Floats hardly shrink, and trying would take longer than computing them.
    packed = [field.name for field in first.schema if not pa.types.is_floating(field.type)]
    with pyarrow.parquet.ParquetWriter(
        file,
        first.schema,
        use_dictionary=packed,
        write_statistics=packed,
        compression=dict.fromkeys(packed, "snappy"),
    ) as writer:
        writer.write_batch(first)
        for batch in batches:
            writer.write_batch(batch)


def _stored_names(path: Path) -> list[str] | None:
    """Return the first row or the schema's names, or None if the file holds no table."""
    with suppress(pa.ArrowException):
        return pyarrow.parquet.read_schema(path).names
    with path.open(encoding="utf-8", errors="replace") as file:
        first = file.readline(csv.field_size_limit())
        is_table = bool(file.read(1)) or any(map(str.isdigit, first))
    return next(csv.reader([first])) if is_table else None


def require_replaceable(output: Path | None, input_names: list[str]) -> None:
    """Refuse to replace a table, unless it holds earlier predictions.

    The shell makes ``-o *.csv`` name one data file as the output, and the others as the input.
    """
    if output is None or not output.exists() or (names := _stored_names(output)) is None:
        return
    if set(names) == set(input_names) or not any(n.endswith("log_density") for n in names[-2:]):
        message = f"{output} holds data, not earlier predictions. Remove it, or name another file."
        raise click.UsageError(printable(message))


def write_table(batches: Iterable[pa.RecordBatch], output: Path | None, n_rows: int) -> None:
    """Write one or more batches, of about ``n_rows`` in all, to a file or to standard output."""
    shows_bar = sys.stderr.isatty() and (output is not None or not sys.stdout.isatty())
    bar = tqdm(total=n_rows, unit=" rows", unit_scale=True, leave=False, disable=not shows_bar)
    written = 0

    def counted() -> Iterator[pa.RecordBatch]:
        nonlocal written
        for batch in batches:
            yield batch
            bar.update(len(batch))
            written += len(batch)

    write = _write_csv if output is None or output.suffix.lower() == ".csv" else _write_parquet
    with bar, nullcontext(sys.stdout.buffer) if output is None else replacing(output) as file:
        write(counted(), file)
    if output is not None:
        tell(f"Wrote {written:,} rows to {output}.")
