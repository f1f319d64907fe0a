"""All rows of a CSV file, in blocks of whole records that Arrow parses one at a time.

Arrow's own streaming reader would parse on one thread only, refuse a cell longer than its block,
and let a stray quote swallow rows.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple, NoReturn

import pyarrow as pa
import pyarrow.csv

from fastgmm.io.base import DataFile
from fastgmm.io.cells import MISSING, PADDING
from fastgmm.io.csv_layout import Layout
from fastgmm.io.csv_text import LINE_END, Record, check_widths, open_text, quote, split_records

# Characters. Each column of a block has a fixed cost, so those of wide files are larger.
_BLOCK_SIZE, _COLUMNS_PER_BLOCK, _MOST_BLOCKS = 1 << 20, 100, 8
_USUAL_MISSING = [*{form for word in MISSING for form in (word, word.upper())}, "None", "\\N"]
_NO_MARK = "\x01"  # as a decimal mark, it lets integers alone pass


class CsvRows(NamedTuple):
    """The rows below the header."""

    file: DataFile
    layout: Layout
    encoding: str

    def blocks(self) -> Iterator[str]:
        """Yield runs of records, less the blank lines that end the file."""
        size = _BLOCK_SIZE * min(1 + self.layout.width // _COLUMNS_PER_BLOCK, _MOST_BLOCKS)
        with open_text(self.file, self.encoding, self.layout.skipped) as text:
            blank = ""
            while block := text.read(size):
                block = (block + text.readline()).removeprefix("\ufeff")
                block, is_paired = self.layout.dialect.complete(block, text)
                if not is_paired:
                    self._explain()
                if self.layout.width == 1:  # where a blank line is a record, if a value follows
                    block = blank + block
                    end = len(block.rstrip(" \t\r\n"))
                    if end:
                        end = found.end() if (found := LINE_END.search(block, end)) else len(block)
                    block, blank = block[:end], block[end:]
                if block:
                    yield block

    def cells(self, block: str, fields: Sequence[int]) -> pa.Table:
        """Return some fields of a block as they stand."""
        try:
            return self._read(block, dict.fromkeys(fields, pa.string()), ".")
        except pa.ArrowInvalid:
            self._explain()

    def typed(
        self, block: str, types: Mapping[int, pa.DataType], mark: str | None
    ) -> pa.Table | None:
        """Return some fields of a block, or None unless all their cells are plainly written."""
        with suppress(pa.ArrowInvalid):
            return self._read(block, types, mark or _NO_MARK)
        return None

    def _read(self, block: str, types: Mapping[int, pa.DataType], mark: str) -> pa.Table:
        data, separator = block.encode(), self.layout.dialect.separator[0]
        return pyarrow.csv.read_csv(
            pa.py_buffer(data),
            # The caller brings the threads: Arrow's pool ignores n_jobs, and hangs after a fork.
            pyarrow.csv.ReadOptions(
                use_threads=False,
                block_size=len(data) + 1,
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

    def record(self, row: int) -> Record:
        """Return one row. Records of empty cells do not count."""
        return next(islice((r for r in self._records() if any(r.cells)), row, None))

    def quote(self, row: int) -> str:
        """Name a row and show its start."""
        return quote(self.file, self.record(row), self.layout.dialect.separator)

    def _records(self) -> Iterator[Record]:
        with open_text(self.file, self.encoding, self.layout.skipped) as lines:
            yield from split_records(lines, self.layout.dialect, self.layout.skipped, self.file)

    def _explain(self) -> NoReturn:
        """Go through a malformed file line by line, which finds the cause and where it is."""
        check_widths(self.file, self._records(), self.layout.dialect.separator, self.layout.width)
        raise ValueError(f"{self.file} has quotes that do not pair up.")
