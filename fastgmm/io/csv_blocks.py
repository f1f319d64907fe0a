"""All rows of a CSV file, in blocks of whole lines that are cut on several threads."""

import codecs
import re
from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from itertools import islice
from typing import NamedTuple, NoReturn

import numpy as np
import pyarrow as pa

from fastgmm.io.base import DataFile
from fastgmm.io.csv_kernel import Cut, cut_lines
from fastgmm.io.csv_layout import Layout
from fastgmm.io.csv_text import Record, check_widths, open_bytes, open_lines, split_records
from fastgmm.io.decimals import MARGIN
from fastgmm.io.read_ahead import map_ahead

_BLOCK_BYTES = 1 << 20
_LINE_END = re.compile(rb"\r\n?|\n")
_ZEROS, _BLANK = bytes(MARGIN), b" \t\r\n"


def _last_line_start(text: bytearray, end: int) -> int:
    """Return where the last line that is not blank starts, or `MARGIN`."""
    while end > MARGIN and text[end - 1] in _BLANK:
        end -= 1
    start = max(text.rfind(b"\n", MARGIN, end) + 1, MARGIN)
    return max(text.rfind(b"\r", start, end) + 1, start)


def _fill(stream: pa.NativeFile, text: bytearray, end: int) -> int:
    """Read up to the margin, and return the position after the last byte."""
    while end < len(text) - MARGIN and (count := stream.readinto(memoryview(text)[end:-MARGIN])):
        end += count
    return end


def _whole_lines(stream: pa.NativeFile, expected: int) -> Iterator[bytearray]:
    """Yield runs of lines between margins, less the blank lines that end the file."""
    rest, room = bytearray(_ZEROS), min(expected + 1, _BLOCK_BYTES)
    while True:
        text = bytearray(len(rest) + room + MARGIN)
        text[: len(rest)] = rest
        end = _fill(stream, text, len(rest))
        last = _last_line_start(text, end)
        if end < len(text) - MARGIN:
            text[end] = ord("\n")
            line_end = _LINE_END.search(text, last)
            assert line_end is not None
            text[line_end.end() :] = _ZEROS
            if text[last:-MARGIN].strip(_BLANK):
                yield text
            return
        rest = bytearray(_ZEROS) + text[last:end]
        text[last:] = _ZEROS
        room = max(len(rest), _BLOCK_BYTES)
        if last > MARGIN:
            yield text


def _skip_lines(blocks: Iterator[bytearray], count: int) -> Iterator[np.ndarray]:
    for number, text in enumerate(blocks):
        start = MARGIN + 3 * (number == 0 and text.startswith(codecs.BOM_UTF8, MARGIN))
        for line_end in islice(_LINE_END.finditer(text), count):
            start, count = line_end.end(), count - 1
        if start < len(text) - MARGIN:
            yield np.frombuffer(text, np.uint8, offset=start - MARGIN)


class CsvRows(NamedTuple):
    """The rows below the header."""

    file: DataFile
    layout: Layout
    encoding: str

    def records(self, *, strict: bool = False) -> Generator[Record, None, None]:
        """Yield the rows one by one, which is slow, but gives their lines."""
        separator, skipped = self.layout.separator, self.layout.skipped
        with open_lines(self.file, self.encoding, skipped) as lines:
            yield from split_records(self.file, lines, separator, skipped, strict=strict)

    def record(self, row: int) -> Record:
        """Return one row."""
        with closing(self.records()) as records:
            rows = (r for r in records if self.layout.width == 1 or any(r.cells))
            return next(islice(rows, row, None))

    def cuts(
        self, plan: Callable[[], tuple[str | None, np.ndarray]], threads: Callable[[], int]
    ) -> Generator[Cut, None, None]:
        """Yield the rows in blocks. ``plan`` gives the decimal mark and the roles for the next."""

        def cut(lines: np.ndarray) -> tuple[np.ndarray, Cut | None]:
            return lines, cut_lines(lines, self.layout.separator, *plan())

        with self.file.reading(), open_bytes(self.file) as stream:
            try:
                if codecs.lookup(self.encoding).name != "utf-8":
                    stream = pa.transcoding_input_stream(stream, self.encoding, "utf-8")
                blocks = _skip_lines(_whole_lines(stream, self.file.size), self.layout.skipped)
                unfinished, quotes_are_checked = np.empty(0, np.uint8), False
                for lines, found in map_ahead(cut, blocks, threads):
                    if len(unfinished):  # the block started inside quotes, so it was cut wrongly
                        margin = np.zeros(MARGIN, np.uint8)
                        lines, found = cut(np.concatenate([margin, unfinished, lines[MARGIN:]]))
                    if found is None:
                        self._explain()
                    unfinished = lines[found.end : -MARGIN]
                    if len(unfinished) > _BLOCK_BYTES and not quotes_are_checked:
                        self._check_quotes()  # before an open one takes the whole file
                        quotes_are_checked = True
                    if len(found.numbers):
                        yield found
            except UnicodeError:
                self._explain()
        if len(unfinished):
            self._explain()

    def _check_quotes(self) -> None:
        deque(self.records(strict=True), maxlen=0)

    def _explain(self) -> NoReturn:
        """Go through a malformed file line by line, which finds the cause and where it is."""
        self._check_quotes()
        check_widths(self.file, self.records(), self.layout.separator, self.layout.width)
        raise ValueError(f"{self.file} has quotes that do not pair up.")
