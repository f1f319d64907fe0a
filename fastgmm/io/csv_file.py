"""A CSV file: what its columns hold, and their values."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import filterfalse, islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastgmm.io.base import HEAD_ROWS, Column, DataFile, StoredTable
from fastgmm.io.cells import clean, is_missing, is_word, kind_of_cells
from fastgmm.io.counters import is_counter
from fastgmm.io.csv_blocks import CsvRows
from fastgmm.io.csv_layout import find_layout
from fastgmm.io.csv_text import CsvOptions, quote
from fastgmm.io.csv_totals import is_total
from fastgmm.io.decimal_mark import CellError, evident_mark, marks_in, search_mark, to_floats
from fastgmm.io.kinds import EMPTY, NUMBER
from fastgmm.io.thread_map import thread_map

_TELLING_CELLS = 3  # a column's kind must not hang on one bad cell
_SPARE = "lies beyond the last named column. Remove it, or name its column in the header."


class Block(NamedTuple):
    """Consecutive rows, less the records of empty cells."""

    numbers: np.ndarray  # (N, D)
    texts: list[pa.Array]  # as they stand
    empty_records: np.ndarray  # for each, the number of rows before it
    source: bytearray


def _end_to_end(columns: Iterable[pa.ChunkedArray]) -> pa.Array:
    chunks = [chunk for column in columns for chunk in column.chunks]
    return pa.chunked_array(chunks, pa.string()).combine_chunks()


class CsvTable(StoredTable):
    """A delimited text file. Its rows and empty records are counted when it is parsed."""

    def __init__(self, file: DataFile, options: CsvOptions) -> None:
        layout, head = find_layout(file, options)
        self._layout, self._rows = layout, CsvRows(file, layout, options.encoding)
        self.n_rows = min(len(head), HEAD_ROWS)
        first_cells = list(zip(*(record.cells for record in head), strict=True))
        first_cells = (first_cells or [()] * layout.width)[: len(layout.names)]
        kinds = list(map(kind_of_cells, self._fill_up(first_cells)))
        columns = []
        for j, (name, kind) in enumerate(zip(layout.names, kinds, strict=True)):
            word = None if kind == NUMBER else next((r for r in head if is_word(r.cells[j])), None)
            example = f"{word.cells[j][:40]!r} on line {word.line}" if word else ""
            columns.append((name, Column(kind, example=example)))
        super().__init__(file, columns, layout.named)

        pairs = zip(layout.names, first_cells, strict=True)
        self._counters = {name for name, cells in pairs if is_counter(name, cells)}
        self._numeric = [j for j, kind in enumerate(kinds) if kind in (NUMBER, EMPTY)]
        numbers = [first_cells[j] for j in self._numeric]
        self.mark = options.decimal or evident_mark(numbers, bool(layout.point_is_usual))
        self._mark_is_given, self._mark_is_final = bool(options.decimal), bool(self.mark)

    def _fill_up(self, first_cells: Sequence[Sequence[str]]) -> list[Sequence[str]]:
        """Return some cells of each column. Those that start with a long gap are read on."""
        enough = min(_TELLING_CELLS, self.n_rows)
        sparse: dict[int, list[str]] = {
            j: []
            for j, cells in enumerate(first_cells)
            if len(list(islice(filterfalse(is_missing, cells), enough))) < enough
        }
        samples = [sparse.get(j, cells) for j, cells in enumerate(first_cells)]
        for block in self._rows.blocks() if sparse else ():
            for j, cells in zip(sparse, self._rows.cells(block, list(sparse)), strict=True):
                sparse[j] += clean(cells).drop_null()[:HEAD_ROWS].to_pylist()
            if not (sparse := {j: got for j, got in sparse.items() if len(got) < _TELLING_CELLS}):
                break
        return samples

    def row_counters(self) -> set[str]:
        """Return the columns that only number the rows, as far as the first rows show."""
        return self._counters

    def locate(self, first_row: int, row: int) -> str:
        """Name the line of a row."""
        return f"{self.file}, line {self._rows.record(first_row + row).line}"

    def parse(
        self, numbers: Sequence[str], texts: Sequence[str], threads: Callable[[], int]
    ) -> Iterator[Block]:
        """Yield the blocks that have rows."""
        positions = {name: j for j, name in enumerate(self._layout.names)}
        convert = partial(
            self._convert, [positions[n] for n in numbers], [positions[n] for n in texts]
        )
        n_rows, empty_records, last = 0, [np.empty(0, np.intp)], None
        try:
            for block in thread_map(convert, self._rows.blocks(), threads):
                empty_records.append(n_rows + block.empty_records)
                if len(block.numbers):
                    yield (last := block)
                    n_rows += len(block.numbers)
        except CellError as error:
            row, j, problem = error.args
            record, names = self._rows.record(n_rows + row), self._layout.names
            column = f" in column {names[j]!r}" if j < len(names) else ""
            place = f"{self.file}, line {record.line}: {record.cells[j][:60]!r}{column}"
            raise ValueError(f"{place} {problem}") from None
        self.n_rows, self.empty_records = n_rows, np.concatenate(empty_records)
        again = (block.numbers for block in thread_map(convert, self._rows.blocks(), threads))
        if last and is_total(last.source, self._layout.dialect, last.numbers, n_rows, again):
            row = quote(self.file, self._rows.record(n_rows - 1), self._layout.dialect.separator)
            raise ValueError(f"{row} adds up the rows above it, so it is not data. Remove it.")

    def _convert(self, numbers: list[int], texts: list[int], block: bytearray) -> Block:
        """Parse a block, with Arrow's own conversion of numbers wherever that succeeds."""
        spare = range(len(self._layout.names), self._layout.width)
        types = dict.fromkeys(numbers, pa.float64()) | dict.fromkeys(texts, pa.string())
        table = self._rows.typed(block, types | dict.fromkeys(spare, pa.null()), self.mark)
        if table and numbers:
            (batch,) = table.select(range(len(numbers))).combine_chunks().to_batches()
            matrix = batch.to_tensor(null_to_nan=True).to_numpy()
        else:
            table = self._rows.cells(block, [*types, *spare])
            try:
                matrix = self._odd_numbers(table, numbers, spare)
            except CellError as error:
                row, *fault = error.args  # `record` does not count the empty ones above it
                above = self._rows.has_value(block, len(table), np.arange(row + 1)).sum() - 1
                raise CellError(above, *fault) from None
        empty = np.flatnonzero(np.isnan(matrix[:, :1]).all(axis=1))
        if len(empty := empty[np.isnan(matrix[empty]).all(axis=1)]):
            empty = empty[~self._rows.has_value(block, len(table), empty)]
        kept = [table[str(j)].combine_chunks() for j in texts]
        if len(empty):
            rows = np.delete(np.arange(len(matrix)), empty)
            matrix, kept = matrix.take(rows, axis=0), [cells.take(rows) for cells in kept]
        self._settle_mark(cells for j, cells in zip(texts, kept, strict=True) if j in self._numeric)
        return Block(matrix, kept, empty - np.arange(len(empty)), block)

    def _odd_numbers(self, table: pa.Table, numbers: list[int], spare: range) -> np.ndarray:
        for j in spare:
            if (row := pc.index(clean(table[str(j)]).is_valid(), True).as_py()) >= 0:
                raise CellError(row, j, _SPARE)
        cells = _end_to_end(table.columns[: len(numbers)])
        self._settle_mark([cells])
        try:
            values = to_floats(cells, self.mark, self._mark_is_given)
        except CellError as error:
            column, row = divmod(error.args[0], len(table))
            raise CellError(row, numbers[column], error.args[1]) from None
        return np.asarray(values).reshape(len(numbers), len(table)).T.copy()

    def _settle_mark(self, columns: Iterable[pa.Array]) -> None:
        """Search the file for its mark once a cell needs it. Threads that race find the same."""
        if not self._mark_is_final and any(map(marks_in, columns)):
            tables = (self._rows.cells(block, self._numeric) for block in self._rows.blocks())
            blocks = ((_end_to_end(table.columns), table.num_columns) for table in tables)
            self.mark, self._mark_is_final = search_mark(blocks, self._layout.point_is_usual), True
