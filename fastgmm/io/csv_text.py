"""A CSV file record by record: slow, but with the line numbers that messages need."""

import codecs
import io
import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from numbers import Integral
from typing import NamedTuple

import pyarrow as pa

from fastgmm.io.base import DataFile
from fastgmm.io.cells import PADDING
from fastgmm.io.csv_dialect import ALIGNED, Dialect
from fastgmm.io.paths import open_bytes

LINE_END = re.compile(r"\r\n?|\n")
_LINE_BREAK = re.compile(rb"[\r\n]").search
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
        if separator is not None and not re.fullmatch(r'  |[^"\r\n\x80-\U0010ffff]', separator):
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


@contextmanager
def open_utf8(
    file: DataFile, encoding: str, skip: int
) -> Iterator[tuple[io.BufferedReader, Iterator[bytes]]]:
    """Give the file as UTF-8 after ``skip`` lines, to be read by bytes and by lines in turn."""
    with file.reading(), open_bytes(file.path) as stored:
        try:
            stream = io.BufferedReader(pa.transcoding_input_stream(stored, encoding, "utf-8"))
            stream.read(3 * stream.peek().startswith(codecs.BOM_UTF8))
            deque(islice(lines := _lines(stream), skip), maxlen=0)
            yield stream, lines
        except UnicodeError as error:
            raise ValueError(
                f"{file} is not {encoding} text ({error}). Pass the file's encoding=, such as "
                "encoding='cp1252' or encoding='utf-16'."
            ) from None


def _lines(stream: io.BufferedReader) -> Iterator[bytes]:
    """Yield lines that end in any way. Unlike a text stream, this takes no more than it yields."""
    parts = []
    while ahead := stream.peek():
        parts.append(stream.read(end.end() if (end := _LINE_BREAK(ahead)) else len(ahead)))
        if parts[-1].endswith(b"\n") or (parts[-1].endswith(b"\r") and stream.peek()[:1] != b"\n"):
            yield b"".join(parts)
            parts.clear()
    if parts:
        yield b"".join(parts)


@contextmanager
def open_lines(file: DataFile, encoding: str, skip: int) -> Iterator[Iterator[str]]:
    """Give the lines that follow the first ``skip``."""
    with open_utf8(file, encoding, skip) as (stream, _):
        yield io.TextIOWrapper(stream, "utf-8", newline="")


def split_records(
    lines: Iterable[str], dialect: Dialect, skipped: int = 0, file: DataFile | None = None
) -> Iterator[Record]:
    """Split lines that follow ``skipped`` others. In a ``file``, an unpaired quote is an error."""
    lines, last, separator = iter(lines), skipped, dialect.separator
    for text in lines:
        line = last = last + 1
        if '"' in text or separator == ALIGNED:
            text, is_paired = dialect.complete(text, lines)
            if file and not is_paired:
                raise ValueError(f"{file}, line {line}: a quote is not closed. Correct the line.")
            last += len(LINE_END.findall(text := text.rstrip("\r\n")))
            cells, is_padded = dialect.split(text), True
        else:  # several times quicker
            cells = text.rstrip("\r\n").split(separator)
            is_padded = " " in text or "\t" in text or "\xa0" in text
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
