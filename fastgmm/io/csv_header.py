"""Tells the titles, the header and the data apart in the first rows of a CSV file."""

import re
from collections.abc import Sequence
from decimal import Decimal
from itertools import pairwise
from typing import NamedTuple

from fastgmm.io.base import DataFile
from fastgmm.io.cells import is_integer, is_number, is_word, kind_of_cells
from fastgmm.io.csv_separator import table_width
from fastgmm.io.csv_text import CsvOptions, Record, quote
from fastgmm.io.kinds import NUMBER

# Also months and days, such as 202401.
_YEAR = re.compile(r"(1[89]|20)\d\d((0[1-9]|1[0-2])([0-3]\d)?|\.0)?|2100")
_PLAIN = re.compile(r"-?\d{1,15}([.,]\d{1,20})?")
_LONG_RUN = 12  # so many numbers are never in order by chance


class Start(NamedTuple):
    """Where the data start."""

    skipped: int  # lines above the data
    names: list[str] | None  # one for each field


class HeaderFinder:
    """Reads the rows at the top in the light of the numeric columns below them."""

    def __init__(
        self,
        file: DataFile,
        records: Sequence[Record],
        separator: str,
        options: CsvOptions,
        first_cell_is_quoted: bool,
    ) -> None:
        self._file, self._records, self._separator = file, records, separator
        self._header, self._may_skip = options.header, options.skip_rows is None
        self._first_cell_is_quoted = first_cell_is_quoted
        self.width = table_width(records)
        full = [record.cells for record in records if len(record.cells) == self.width]
        first = next((i for i, row in enumerate(full) if any(map(is_number, row))), 0)
        self._body = full[first:]
        columns = zip(*self._body, strict=True)
        self._numeric = [j for j, cells in enumerate(columns) if kind_of_cells(cells) == NUMBER]

    def find(self) -> Start:
        """Return the start of the data, or raise if it is open to doubt."""
        records = self._records
        if self._may_skip and self._header is not False:
            first_data = next((i for i, r in enumerate(records) if self._has_data(r)), 0)
            if header := self._choose_header(records[:first_data]):
                self._refuse_years(records[first_data])
                return Start(header.last_line, self._names(header))
        titles = 0  # records of empty cells below them are rows
        while self._may_skip and len(records) > 1 and self._is_title(records[0]):
            titles, records = records[0].last_line, records[1:]
        top = records[0]
        if self._header is False or not (self._header or self._is_header(top, records[1:])):
            return Start(titles, None)
        if (names := self._names(top)) is None:
            raise self._misfit(top)
        return Start(top.last_line, names)

    def _has_data(self, record: Record) -> bool:
        cells = record.cells
        if len(cells) != self.width:
            return is_number(cells[0])  # a ragged row, which must not pass for a title
        return any(is_number(cells[j]) for j in self._numeric)

    def _is_title(self, record: Record) -> bool:
        """Tell whether a row can be skipped although no header follows it."""
        lone_word = len(record.cells) == 1 and is_word(record.cells[0])
        return lone_word and self.width > 2 and (not self._numeric or self._numeric[0] == 0)

    def _names(self, record: Record) -> list[str] | None:
        """Return a row's cells lined up with the fields, if they can be."""
        cells, spare = record.cells, self.width - len(record.cells)
        if spare <= 0:
            return None if any(cells[self.width :]) else cells[: self.width]
        if not any(any(row[-spare:]) for row in self._body):  # trailing separators
            return cells + [""] * spare
        return ["", *cells] if spare == 1 and self._has_row_names() else None

    def _has_row_names(self) -> bool:
        """Tell whether the first field is the one that R leaves out of its header."""
        labels = [row[0] for row in self._body]
        # Unquoted decimal commas also make rows wider than their header.
        trusted = self._first_cell_is_quoted or self._separator != ","
        counts_up = len(labels) > 1 and labels == [str(i + 1) for i in range(len(labels))]
        like_decimals = not trusted and all(row[1].isdigit() for row in self._body)
        if self._header or (counts_up and not (like_decimals and self.width == 2)):
            return True
        return trusted and len(set(labels)) == len(labels) and all(map(_is_label, labels))

    def _names_the_numbers(self, record: Record) -> bool:
        """Tell whether a row has names, and no numbers, over the numeric columns."""
        names = self._names(record)
        if names is None:
            return False
        cells = [names[j] for j in self._numeric if j > 0 or names[0]]
        if not cells:  # only the unnamed first column has numbers
            return any(map(is_word, names))
        mostly_named = 2 * sum(map(bool, cells)) > len(cells)
        return mostly_named and any(map(is_word, cells)) and not any(map(is_number, cells))

    def _choose_header(self, above_data: Sequence[Record]) -> Record | None:
        candidates = [record for record in above_data if self._names_the_numbers(record)]
        # Titles are padded with empty cells. The first cell is no guide: it may head an index.
        filled = [sum(map(bool, (self._names(record) or [])[1:])) for record in candidates]
        fullest = [r for r, count in zip(candidates, filled, strict=True) if count == max(filled)]
        if len(fullest) < 2 or self._header:
            return next(iter(fullest), None)
        upper, lower = fullest[-2:]
        if self._records[self._records.index(lower) - 1].last_line + 1 < lower.line:
            return lower  # a blank row sets the titles apart
        raise ValueError(
            f"{self._quote(lower)} could be the header, or a row of words under the header on "
            f"line {upper.line}. Pass skip_rows={lower.line - 1} to take the names from it, or "
            f"skip_rows={lower.last_line} and header=False to start below it."
        )

    def _is_header(self, top: Record, below: Sequence[Record]) -> bool:
        """Decide on the table's first row, which is a header or data."""
        if not self._numeric or self._names_the_numbers(top):
            return True
        if len(top.cells) != self.width:
            if self._has_data(top):
                return False  # to be reported as ragged
            raise self._misfit(top)
        like_pandas = self.width > 1 and top.cells == ["", *map(str, range(self.width - 1))]
        if like_pandas and all(record.cells[0] == str(i) for i, record in enumerate(below)):
            return True  # its default names, above its default index
        cells = [top.cells[j] for j in self._numeric]
        later = next(filter(self._names_the_numbers, below), None) if self.width > 1 else None
        like_names = like_pandas or any(map(is_word, cells)) or self._like_names(top)
        if later or like_names or not self._has_data(top):
            skip = later.line - 1 if later else top.last_line
            raise ValueError(
                f"{self._quote(top)} could be a header or data. Pass header=True or "
                f"header=False, or skip_rows={skip} if the table starts on line {skip + 1}."
            )
        return False

    def _refuse_years(self, first: Record) -> None:
        """Raise if the row under the header is a second header, of years."""
        if self._header or len(first.cells) != self.width:
            return
        years = [j for j in self._numeric if first.cells[j]]
        if (
            len(years) > 2
            and all(_YEAR.fullmatch(first.cells[j]) for j in years)
            and self._like_names(first)
        ):
            raise ValueError(
                f"{self._quote(first)} could be a second header, or data. Pass header=True if it "
                f"is data, or also skip_rows={first.line - 1} to take the names from it."
            )

    def _like_names(self, top: Record) -> bool:
        """Tell whether numbers look like names: 0, 1, 2, or years, or wavelengths."""
        fields = [j for j in self._numeric if top.cells[j]]
        cells, *below = ([row[j] for j in fields] for row in [top.cells, *self._body[1:]])
        if not (cells and below) or len(set(cells)) < len(cells):
            return False
        if all(map(_YEAR.fullmatch, cells)):  # unless the rows below are such numbers too
            alike = sum(all(map(_YEAR.fullmatch, row)) for row in below)
            return alike <= (len(below) // 10 if len(cells) > 1 else 0)
        if not (steps := _steps(cells)) and len(cells) > 1:
            return False
        if len(cells) >= _LONG_RUN and not any(map(_steps, below)):
            return True
        are_integers = all(map(is_integer, cells))
        is_even = (
            len(steps) == 1 and min(steps) > 0 and len(cells) > 2 and len(_steps(below[0])) != 1
        )
        unlike_the_rest = are_integers and not any(all(map(is_integer, row)) for row in below)
        labels = [row[0] for row in self._body[1:]]
        # pandas leaves the cell above its index empty.
        has_index = (
            not top.cells[0] and all(map(_is_label, labels)) and len(set(labels)) == len(labels)
        )
        if has_index or (is_even and (are_integers or len(cells) > 4)):
            return True
        return unlike_the_rest and (
            len(cells) > 2 or (cells[0] == "0" and min(steps, default=1) > 0)
        )

    def _misfit(self, record: Record) -> ValueError:
        fixes = [f"skip_rows={record.last_line} if it is a title"]
        if len(record.cells) == self.width - 1:
            fixes.append("header=True if it is a header and each row starts with its name")
        if self._separator == ",":
            fixes.append("decimal=',' if commas are decimal marks")
        return ValueError(
            f"{self._quote(record)} has {len(record.cells)} field(s) where the rows below have "
            f"{self.width}. Pass {', '.join(fixes)}, or separator= if {self._separator!r} is wrong."
        )

    def _quote(self, record: Record) -> str:
        return quote(self._file, record, self._separator)


def _is_label(cell: str) -> bool:
    return is_integer(cell) or is_word(cell)


def _steps(cells: Sequence[str]) -> set[Decimal]:
    """Return the steps between numbers that only rise or only fall, and otherwise none."""
    if not all(map(_PLAIN.fullmatch, cells)):
        return set()
    steps = {b - a for a, b in pairwise(Decimal(cell.replace(",", ".")) for cell in cells)}
    return steps if all(step > 0 for step in steps) or all(step < 0 for step in steps) else set()
