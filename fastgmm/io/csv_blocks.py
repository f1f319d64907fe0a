"""All rows of a CSV file, in blocks of whole records that Arrow parses one at a time.

Arrow's own streaming reader would parse on one thread only, refuse a cell longer than its block,
and let a stray quote swallow rows.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple, NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fastgmm.io.base import DataFile
from fastgmm.io.cells import PADDING
from fastgmm.io.csv_dialect import ALIGNED
from fastgmm.io.csv_layout import Layout
from fastgmm.io.csv_text import Record, check_widths, open_lines, open_utf8, split_records

# Each column of a block has a fixed cost, so those of wide files are several times larger.
_BLOCK_BYTES, _COLUMNS_PER_BLOCK, _MOST_BLOCKS = 2 << 20, 500, 4
_USUAL_MISSING = ["", "NA", "N/A", "n/a", "#N/A", "<NA>", "NULL", "null", "None", "\\N", "?"]
_NO_MARK = "\x01"  # as a decimal mark, it lets integers alone pass
_REST_OF_LINE = re.compile(rb"[^\r\n]*\r?\n?")


def _squeeze(block: bytearray) -> np.ndarray:
    """Leave one space between the cells of aligned columns, and none at the ends of a line."""
    data = np.frombuffer(block, np.uint8)
    for step in 1, -1:  # spaces after a space or a line end, and then those before one
        is_gap = (data == ord(" ")) | (data == ord("\n")) | (data == ord("\r"))
        beside = np.roll(is_gap, step)
        beside[min(step, 0)] = True
        is_spare = beside & (data == ord(" "))
        data = pa.array(data).filter(pa.array(~is_spare)).to_numpy() if is_spare.any() else data
    return data


class CsvRows(NamedTuple):
    """The rows below the header."""

    file: DataFile
    layout: Layout
    encoding: str

    def blocks(self) -> Iterator[bytearray]:
        """Yield runs of records in UTF-8, less the blank lines that end the file."""
        dialect, width, blank = self.layout.dialect, self.layout.width, bytearray()
        size = _BLOCK_BYTES * min(1 + width // _COLUMNS_PER_BLOCK, _MOST_BLOCKS)
        size = min(size, self.file.size + (1 << 16))  # fresh pages are dear beside a small file
        with open_utf8(self.file, self.encoding, self.layout.skipped) as (stream, lines):
            while count := stream.readinto(block := bytearray(size)):
                block[count:] = next(lines, b"")
                if not block.isascii():
                    block.decode()  # raises unless it is UTF-8
                if not dialect.is_complete(block):
                    text, is_paired = dialect.complete(block.decode(), map(bytes.decode, lines))
                    block = bytearray(text.encode()) if is_paired else self._explain()
                elif dialect.separator == ALIGNED:
                    block = bytearray(_squeeze(block))
                if width == 1:  # where a blank line is a record, if a value follows
                    block = blank + block
                    if end := len(block.rstrip(b" \t\r\n")):
                        end += len(_REST_OF_LINE.findall(block, end)[0])
                    block, blank = block[:end], block[end:]
                if block:
                    yield block

    def has_value(self, block: bytearray, n_records: int, rows: np.ndarray) -> np.ndarray:
        """Tell for some records whether they have a cell that is not empty."""
        ends = np.flatnonzero(np.frombuffer(block, np.uint8) == ord("\n")) + 1
        if len(ends) == n_records and ends[-1] == len(block):
            offsets = pa.py_buffer(np.append(0, ends))
            lines = pa.LargeStringArray.from_buffers(n_records, offsets, pa.py_buffer(block))
            texts, blank = [lines], f"{PADDING}{self.layout.dialect.separator}\r\n"
        else:  # lines are not records
            texts, blank = self.cells(block, range(self.layout.width)).columns, PADDING
        return np.any([pc.binary_length(pc.utf8_trim(t.take(rows), blank)) for t in texts], axis=0)

    def cells(self, block: bytearray, fields: Sequence[int]) -> pa.Table:
        """Return some fields of a block as they stand."""
        try:
            return self._read(block, dict.fromkeys(fields, pa.string()), ".")
        except pa.ArrowInvalid:
            self._explain()

    def typed(
        self, block: bytearray, types: Mapping[int, pa.DataType], mark: str | None
    ) -> pa.Table | None:
        """Return some fields of a block, or None unless all their cells are plainly written."""
        with suppress(pa.ArrowInvalid):
            return self._read(block, types, mark or (_NO_MARK if b"." in block else "."))
        return None

    def _read(self, block: bytearray, types: Mapping[int, pa.DataType], mark: str) -> pa.Table:
        separator = self.layout.dialect.separator[0]
        table = pyarrow.csv.read_csv(
            pa.py_buffer(block),
            # The caller brings the threads: Arrow's pool ignores n_jobs, and hangs after a fork.
            pyarrow.csv.ReadOptions(
                use_threads=False,
                block_size=len(block) + 1,
                column_names=list(map(str, range(self.layout.width))),
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator,
                ignore_empty_lines=self.layout.width > 1,
                invalid_row_handler=lambda r: (
                    "error" if r.text.strip(PADDING + separator) else "skip"
                ),
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types={str(field): type_ for field, type_ in types.items()},
                include_columns=list(map(str, types)),
                null_values=_USUAL_MISSING,
                decimal_point=mark,
            ),
        )
        if b'"' in block:
            n_lines = np.count_nonzero(np.frombuffer(block, np.uint8)[:-1] == ord("\n")) + 1
            if len(table) != n_lines and not self.layout.dialect.pairs_up(block.decode()):
                self._explain()
        return table

    def record(self, row: int) -> Record:
        """Return one row. Records of empty cells do not count."""
        return next(islice((r for r in self._records() if any(r.cells)), row, None))

    def _records(self) -> Iterator[Record]:
        with open_lines(self.file, self.encoding, self.layout.skipped) as lines:
            yield from split_records(lines, self.layout.dialect, self.layout.skipped, self.file)

    def _explain(self) -> NoReturn:
        """Go through a malformed file line by line, which finds the cause and where it is."""
        check_widths(self.file, self._records(), self.layout.dialect.separator, self.layout.width)
        raise ValueError(f"{self.file} has quotes that do not pair up.")
