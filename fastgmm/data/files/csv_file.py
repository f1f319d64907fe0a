"""A CSV file: its columns, and all its cells as pyarrow cuts them."""

import re
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from fastgmm.data.files.base import EMPTY, HEAD_ROWS, NUMBER, Column, DataFile, StoredTable
from fastgmm.data.files.cells import (
    PADDING,
    NumberParser,
    clean,
    is_integer,
    is_missing,
    is_word,
    kind_of_cells,
    may_contain,
)
from fastgmm.data.files.csv_layout import find_layout
from fastgmm.data.files.csv_text import (
    CsvOptions,
    Record,
    check_widths,
    open_bytes,
    open_lines,
    split_records,
)
from fastgmm.data.read_ahead import read_ahead

_BLOCK_BYTES = 1 << 20  # pyarrow reads some 32 blocks ahead
_BLOCK_LINES = 32  # each block costs some calls for each column
_TELLING_CELLS = 3  # a column's kind must not hang on one bad cell
_TOTAL = re.compile(r"(grand )?totals?:?|sum(me)?:?|gesamt:?", re.IGNORECASE)


class CsvTable(StoredTable):
    """A delimited text file."""

    def __init__(self, file: DataFile, options: CsvOptions) -> None:
        self.file, self._options = file, options
        self._layout, head = find_layout(file, options)
        names = self._layout.names
        self._positions = {name: j for j, name in enumerate(names)}
        columns = []
        for j, (name, cells) in enumerate(zip(names, self._sample(head), strict=True)):
            kind = kind_of_cells(cells)
            word = None if kind == NUMBER else next((r for r in head if is_word(r.cells[j])), None)
            example = f"{word.cells[j][:40]!r} on line {word.line}" if word else ""
            columns.append((name, Column(kind, j == 0 and self._layout.has_index, example)))
        super().__init__(file, columns, self._layout.named)

    def _sample(self, head: list[Record]) -> list[list[str]]:
        """Return some values of each column. Those that start with a long gap are read on."""
        columns = range(len(self._layout.names))
        samples = [[r.cells[j] for r in head if not is_missing(r.cells[j])] for j in columns]
        sparse = {j for j in columns if len(samples[j]) < min(_TELLING_CELLS, len(head))}
        if sparse:
            samples = [[] if j in sparse else sample for j, sample in enumerate(samples)]
            with closing(self._blocks()) as blocks:
                while sparse and (block := next(blocks, None)) is not None:
                    for j in sparse:
                        samples[j] += clean(block.column(j)).drop_null()[:HEAD_ROWS].to_pylist()
                    sparse = {j for j in sparse if len(samples[j]) < _TELLING_CELLS}
        return samples

    def first_integers(self) -> dict[str, list[int]]:
        """Return the first rows of each column that has integers there, and no gaps."""
        _, head = find_layout(self.file, self._options)
        return {
            name: [int(record.cells[j]) for record in head]
            for name, j in self._positions.items()
            if all(is_integer(record.cells[j]) for record in head)
        }

    def parse(
        self, numbers: Sequence[str], texts: Sequence[str]
    ) -> Iterator[tuple[list[pa.Array], str]]:
        """Yield ``numbers`` as float64 and then ``texts`` as they stand, and the decimal mark."""
        parser = NumberParser(self._options.decimal, self._layout.point_is_usual)
        numeric = [name for name, column in self.columns.items() if column.kind in (NUMBER, EMPTY)]
        start, sums = 0, np.zeros(len(numbers))
        for block in read_ahead([self._blocks()], 1, 2):  # cut on one thread, converted on another
            size = block.num_rows
            if parser.mark is None:
                parser.observe(self._stack(block, numeric))
            describe = partial(self._describe_stacked, numbers, start, size)
            stacked = parser.parse(self._stack(block, numbers), describe)
            arrays = [stacked.slice(i * size, size) for i in range(len(numbers))]
            arrays += [block.column(self._positions[name]).fill_null("") for name in texts]
            yield arrays, parser.mark or "."
            start += size
            matrix = stacked.to_numpy(zero_copy_only=False).reshape(len(numbers), size)
            with np.errstate(all="ignore"):
                sums += np.nansum(matrix, axis=1)
        parser.finish()
        if start > 2:
            self._reject_totals(block, matrix[:, -1], sums, start - 1)

    def _reject_totals(
        self, block: pa.RecordBatch, last: np.ndarray, sums: np.ndarray, row: int
    ) -> None:
        """Raise if the last row is labelled as a total, and adds up the rows above it."""
        cells = ((column[-1].as_py() or "").strip(PADDING) for column in block.columns)
        label = next(filter(_TOTAL.fullmatch, cells), None)
        if label and np.isclose(last, sums / 2, rtol=1e-3, atol=0)[last != 0].any():
            raise ValueError(
                f"{self.locate(row)}: the row {label!r} adds up the rows above it, so it is not "
                "data. Remove it."
            )

    def _stack(self, block: pa.RecordBatch, names: Sequence[str]) -> pa.Array:
        """Join columns end to end, so that a wide file takes no more calls than a narrow one."""
        columns = [block.column(self._positions[name]) for name in names]
        return pa.concat_arrays(columns or [pa.array([], pa.string())])

    def _describe_stacked(self, names: Sequence[str], start: int, size: int, position: int) -> str:
        name, record = names[position // size], self._record(start + position % size)
        cell = record.cells[self._positions[name]]
        return f"{self.file}, line {record.line}: {cell[:60]!r} in column {name!r}"

    def locate(self, row: int) -> str:
        """Name the line of a row."""
        return f"{self.file}, line {self._record(row).line}"

    def _record(self, row: int) -> Record:
        with closing(self._records()) as records:
            rows = (r for r in records if self._layout.width == 1 or any(r.cells))
            return next(islice(rows, row, None))

    def _records(self, *, strict: bool = False) -> Generator[Record, None, None]:
        layout = self._layout
        with open_lines(self.file, self._options.encoding, layout.skipped) as lines:
            yield from split_records(
                self.file, lines, layout.separator, layout.skipped, strict=strict
            )

    def _blocks(self) -> Generator[pa.RecordBatch, None, None]:
        """Yield all rows as text, less the blank ones."""
        layout, start, quotes_are_checked = self._layout, 0, False
        blocks = self._raw_blocks()
        for block in _less_last_gaps(blocks) if layout.width == 1 else map(_less_blanks, blocks):
            # pyarrow lets an open quote swallow the rows below it, without a word.
            if not quotes_are_checked and any(map(_has_line_breaks, block.columns)):
                deque(self._records(strict=True), maxlen=0)
                quotes_are_checked = True
            for spare in block.columns[len(layout.names) :]:
                if (row := pc.index(clean(spare).is_valid(), True).as_py()) >= 0:
                    raise ValueError(
                        f"{self.locate(start + row)}: {spare[row].as_py()!r} lies beyond the last "
                        "named column. Remove it, or name its column in the header."
                    )
            start += block.num_rows
            if block.num_rows:
                yield block

    def _raw_blocks(self) -> Iterator[pa.RecordBatch]:
        layout = self._layout
        fields = [str(j) for j in range(layout.width)]
        blank = PADDING + layout.separator
        read = csv.ReadOptions(
            use_threads=False,
            block_size=max(_BLOCK_BYTES, _BLOCK_LINES * layout.longest_line),
            skip_rows=layout.skipped,
            column_names=fields,
            encoding=self._options.encoding,
        )
        parse = csv.ParseOptions(
            delimiter=layout.separator,
            newlines_in_values=True,
            ignore_empty_lines=layout.width > 1,
            invalid_row_handler=lambda row: "error" if row.text.strip(blank) else "skip",
        )
        convert = csv.ConvertOptions(
            column_types=dict.fromkeys(fields, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        )
        with self.file.reading():
            try:
                yield from csv.open_csv(open_bytes(self.file), read, parse, convert)
            except (pa.ArrowInvalid, UnicodeError):
                # Going through the file line by line finds the cause, and where it is.
                check_widths(self.file, self._records(), layout.separator, layout.width)
                if any(any(record.cells) for record in self._records()):
                    raise  # otherwise pyarrow only minds a header with no line end


def _has_line_breaks(cells: pa.Array) -> bool:
    return may_contain(cells, "\n") or may_contain(cells, "\r")


def _less_blanks(block: pa.RecordBatch) -> pa.RecordBatch:
    blank = np.ones(block.num_rows, bool)
    for cells in block.columns:
        empty = pc.equal(pc.utf8_trim(cells, PADDING), "").fill_null(True)
        blank &= empty.to_numpy(zero_copy_only=False)
        if not blank.any():
            return block
    return block.filter(~blank)


def _less_last_gaps(blocks: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Drop the empty lines that end a one-column file. The others are missing values."""
    gaps: list[pa.RecordBatch] = []
    for block in blocks:
        filled = pc.indices_nonzero(pc.not_equal(pc.utf8_is_space(block.column(0)), True))
        end = filled[-1].as_py() + 1 if len(filled) else 0
        if end:
            yield from gaps
            yield block.slice(0, end)
            gaps = []
        gaps.append(block.slice(end))
