"""A CSV file: what its columns hold, and their values."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import filterfalse, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastgmm.io.base import EMPTY, HEAD_ROWS, NUMBER, Column, DataFile, StoredTable
from fastgmm.io.cells import (
    PADDING,
    are_integers,
    clean,
    evident_mark,
    is_missing,
    is_word,
    kind_of_cells,
)
from fastgmm.io.counters import has_counter_name, is_counter
from fastgmm.io.csv_blocks import CsvRows
from fastgmm.io.csv_kernel import AS_TEXT, IGNORED, Cut
from fastgmm.io.csv_layout import find_layout
from fastgmm.io.csv_text import CsvOptions, quote
from fastgmm.io.csv_totals import is_total
from fastgmm.io.number_parser import NumberParser
from fastgmm.kernels.runtime.threads import one_thread

_TELLING_CELLS = 3  # a column's kind must not hang on one bad cell

Block = tuple[np.ndarray, list[pa.Array], str | None]  # numbers, texts, and any decimal mark


def _numbers_the_rows(name: str, cells: Sequence[str]) -> bool:
    if has_counter_name(name):  # it may have passed through floats
        cells = [re.sub(r"[.,]0+$", "", cell) for cell in cells]
    return are_integers(cells[:1]) and are_integers(cells) and is_counter(name, cells)


class CsvTable(StoredTable):
    """A delimited text file."""

    def __init__(self, file: DataFile, options: CsvOptions) -> None:
        layout, head = find_layout(file, options)
        self._layout, self._rows = layout, CsvRows(file, layout, options.encoding)
        self._positions = {name: j for j, name in enumerate(layout.names)}
        self.n_first_rows = min(len(head), HEAD_ROWS)
        first_cells = list(zip(*(record.cells for record in head), strict=True))
        first_cells = (first_cells or [()] * layout.width)[: len(layout.names)]
        kinds = list(map(kind_of_cells, self._fill_up(first_cells)))
        columns = []
        for j, (name, kind) in enumerate(zip(layout.names, kinds, strict=True)):
            word = None if kind == NUMBER else next((r for r in head if is_word(r.cells[j])), None)
            example = f"{word.cells[j][:40]!r} on line {word.line}" if word else ""
            columns.append((name, Column(kind, j == 0 and layout.has_index, example)))
        super().__init__(file, columns, layout.named)

        self._numeric = [j for j, kind in enumerate(kinds) if kind in (NUMBER, EMPTY)]
        evident = evident_mark([first_cells[j] for j in self._numeric], bool(layout.point_is_usual))
        self._marks = options.decimal, evident
        self._counters = {
            name
            for name, cells in zip(layout.names, first_cells, strict=True)
            if _numbers_the_rows(name, cells)
        }

    def _fill_up(self, first_cells: Sequence[Sequence[str]]) -> list[Sequence[str]]:
        """Return some cells of each column. Those that start with a long gap are read on."""
        enough = min(_TELLING_CELLS, self.n_first_rows)
        sparse: dict[int, list[str]] = {
            j: []
            for j, cells in enumerate(first_cells)
            if len(list(islice(filterfalse(is_missing, cells), enough))) < enough
        }
        samples = [sparse.get(j, cells) for j, cells in enumerate(first_cells)]
        if sparse:
            roles = np.full(self._layout.width, IGNORED)
            roles[list(sparse)] = AS_TEXT
            with closing(self._rows.cuts(lambda: (None, roles), one_thread)) as cuts:
                while sparse and (cut := next(cuts, None)) is not None:
                    cells = clean(cut.texts)
                    present = np.asarray(cells.is_valid())
                    cells, fields = cells.drop_null(), cut.fields[present]
                    for j in sparse.keys() & set(np.unique(fields).tolist()):
                        sparse[j] += cells.filter(fields == j)[:HEAD_ROWS].to_pylist()
                    sparse = {j: got for j, got in sparse.items() if len(got) < _TELLING_CELLS}
        return samples

    def row_counters(self) -> set[str]:
        """Return the columns that only number the rows, as far as the first rows show."""
        return self._counters

    def parse(
        self, numbers: Sequence[str], texts: Sequence[str], threads: Callable[[], int]
    ) -> Iterator[Block]:
        """Yield blocks of rows: ``numbers`` as a matrix, and ``texts`` as they stand."""
        n_rows = 0
        for cut, mark in self._converted(numbers, texts, threads):
            columns = [cut.texts.filter(cut.fields == self._positions[name]) for name in texts]
            yield cut.numbers, columns, mark
            n_rows += len(cut.numbers)
        if not n_rows:
            return
        last_cells = cut.last_row.decode().rstrip().split(self._layout.separator[0])
        again = (each.numbers for each, _ in self._converted(numbers, (), threads))
        if is_total([cell.strip(PADDING) for cell in last_cells], cut.numbers, n_rows, again):
            row = quote(self.file, self._rows.record(n_rows - 1), self._layout.separator)
            raise ValueError(f"{row} adds up the rows above it, so it is not data. Remove it.")

    def _converted(
        self, numbers: Sequence[str], texts: Sequence[str], threads: Callable[[], int]
    ) -> Iterator[tuple[Cut, str | None]]:
        """Yield the blocks with all their numbers filled in, and the decimal mark once known."""
        parser, point_is_usual = NumberParser(*self._marks), self._layout.point_is_usual
        n_named = len(self._layout.names)
        roles = np.full(self._layout.width, IGNORED)
        roles[[self._positions[name] for name in numbers]] = range(len(numbers))
        roles[[self._positions[name] for name in texts]] = roles[n_named:] = AS_TEXT
        # Until the mark is settled, any numeric column may show it.
        is_numeric = np.zeros(len(roles), bool)
        is_numeric[self._numeric] = True
        watching = np.where(is_numeric & (roles == IGNORED), AS_TEXT, roles)

        def plan() -> tuple[str | None, np.ndarray]:
            mark = parser.mark
            return mark, roles if mark else watching

        start, (has_integers, has_decimals) = 0, np.zeros((2, len(numbers)), bool)
        for cut in self._rows.cuts(plan, threads):
            if is_open := parser.mark is None:  # and so the cut has read integers alone
                has_integers |= ~np.isnan(cut.numbers).all(axis=0)
            if len(cut.texts):
                self._reject_spare_cells(cut, start)
                if parser.mark is None:
                    parser.observe(cut.texts.filter(is_numeric[cut.fields]))
                if len(odd := np.flatnonzero(roles[cut.fields] >= 0)):
                    rows, fields, cells = cut.rows[odd], cut.fields[odd], cut.texts.take(odd)
                    describe = partial(self._describe, start, rows, fields)
                    values = parser.parse(cells, describe)
                    cut.numbers[rows, roles[fields]] = values.to_numpy(zero_copy_only=False)
                    if is_open:
                        has_point = pc.and_(pc.match_substring(cells, "."), values.is_valid())
                        has_decimals[roles[fields[np.asarray(has_point)]]] = True
            yield cut, parser.mark or ("." if point_is_usual else None)
            start += len(cut.numbers)
        if point_is_usual is None:
            point_is_usual = not (has_integers & has_decimals).any()
        parser.finish(point_is_usual)

    def _reject_spare_cells(self, cut: Cut, start: int) -> None:
        """Raise if there is a value after a trailing separator."""
        if len(spare := np.flatnonzero(cut.fields >= len(self._layout.names))):
            found = pc.index(clean(cut.texts.take(spare)).is_valid(), True).as_py()
            if found >= 0:
                cell, row = cut.texts[spare[found]].as_py(), start + int(cut.rows[spare[found]])
                raise ValueError(
                    f"{self.locate(row)}: {cell!r} lies beyond the last named column. Remove it, "
                    "or name its column in the header."
                )

    def _describe(self, start: int, rows: np.ndarray, fields: np.ndarray, position: int) -> str:
        record, j = self._rows.record(start + int(rows[position])), fields[position]
        cell, name = record.cells[j], self._layout.names[j]
        return f"{self.file}, line {record.line}: {cell[:60]!r} in column {name!r}"

    def locate(self, row: int) -> str:
        """Name the line of a row."""
        return f"{self.file}, line {self._rows.record(row).line}"
