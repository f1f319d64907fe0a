"""A CSV file line by line: slow, but with the line numbers that messages need."""

import csv
import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from numbers import Integral
from typing import NamedTuple

import pyarrow as pa

from fastgmm.io.base import DataFile
from fastgmm.io.cells import PADDING
from fastgmm.io.paths import COMPRESSIONS

ALIGNED = "  "  # as a separator: any run of spaces, except at the ends of a line
_LIKELY_FIXES = {
    ",": ", or decimal=',' if commas are decimal marks",
    " ": f", or separator={ALIGNED!r} (two spaces) if runs of spaces align the columns",
}


@dataclass(frozen=True)
class CsvOptions:
    """What the user said about the files. None leaves it to the files themselves."""

    separator: str | None
    decimal: str | None
    header: bool | None
    skip_rows: int | None
    encoding: str

    def __post_init__(self) -> None:
        """Reject values that no file could have."""
        separator, skip = self.separator, self.skip_rows
        if (
            separator is not None
            and separator != ALIGNED
            and not (len(separator) == 1 and separator.isascii() and separator not in '"\r\n')
        ):
            raise ValueError(
                f"separator={separator!r} must be one ASCII character, such as ';', "
                "or two spaces for aligned columns."
            )
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal={self.decimal!r} must be '.' or ','.")
        if self.header is not None and not isinstance(self.header, bool):
            raise ValueError(f"header={self.header!r} must be True or False.")
        if skip is not None and (not isinstance(skip, Integral) or skip < 0):
            raise ValueError(f"skip_rows={skip!r} must be a number of lines, 0 or more.")
        try:
            io.TextIOWrapper(io.BytesIO(), self.encoding)
        except LookupError:
            raise ValueError(f"encoding={self.encoding!r} is not a known text encoding.") from None


class Record(NamedTuple):
    """One row, which spans several lines if a quoted cell has a line break."""

    line: int  # from 1
    last_line: int
    cells: list[str]  # trimmed


def open_bytes(file: DataFile) -> pa.NativeFile:
    """Open the file, decompressed."""
    return pa.input_stream(str(file.path), COMPRESSIONS.get(file.path.suffix.lower()))


@contextmanager
def open_lines(file: DataFile, encoding: str, skip: int = 0) -> Iterator[Iterator[str]]:
    """Give the lines that follow the first ``skip``."""
    with file.reading(), io.TextIOWrapper(open_bytes(file), encoding, newline="") as text:
        try:
            yield islice(chain([text.readline().removeprefix("\ufeff")], text), skip, None)
        except UnicodeError as error:
            raise ValueError(
                f"{file} is not {encoding} text ({error}). Pass the file's encoding=, such as "
                "encoding='cp1252' or encoding='utf-16'."
            ) from None


def split_records(
    file: DataFile, lines: Iterable[str], separator: str, skipped: int, *, strict: bool = False
) -> Iterator[Record]:
    """Split lines that follow ``skipped`` others. ``strict`` looks for quotes left open."""
    lines, last, is_aligned = iter(lines), skipped, separator == ALIGNED
    if is_aligned:
        lines = (text.rstrip("\r\n").strip(" ") + "\n" for text in lines)
    for text in lines:
        line = last = last + 1
        if is_aligned or '"' in text:
            reader = csv.reader(
                chain([text], lines),
                delimiter=separator[0],
                skipinitialspace=is_aligned,
                strict=strict,
            )
            try:
                cells = next(reader)
            except csv.Error as error:
                if reader.line_num == 1 and "expected after" in str(error):
                    continue  # text after a closing quote swallows no other row
                raise ValueError(
                    f"{file}, line {line}: a quote is not closed, or a cell is too long ({error})."
                ) from None
            last += reader.line_num - 1
        else:  # several times quicker
            cells = text.rstrip("\r\n").split(separator)
        is_padded = any(map(text.__contains__, PADDING.replace(separator, "")))
        yield Record(line, last, [cell.strip(PADDING) for cell in cells] if is_padded else cells)


def quote(file: DataFile, record: Record, separator: str) -> str:
    """Name a row and show its start, for an error message."""
    text = separator.join(record.cells)
    return f"{file}, line {record.line}: {text[:60] + '...' * (len(text) > 60)!r}"


def check_widths(file: DataFile, records: Iterable[Record], separator: str, width: int) -> None:
    """Raise at the first row that is neither blank nor ``width`` cells wide."""
    for record in records:
        if len(record.cells) != width and any(record.cells):
            raise ValueError(
                f"{quote(file, record, separator)} has {len(record.cells)} field(s) where the "
                f"table has {width}. Correct the line; or pass skip_rows= if the table starts "
                f"below it, separator= if {separator!r} is wrong{_LIKELY_FIXES.get(separator, '')}."
            )
