"""Where the table lies in a CSV file, as its first lines and the user's options settle it."""

from collections.abc import Iterator
from itertools import chain, islice
from typing import NamedTuple

from fastgmm.io.base import HEAD_ROWS, DataFile, position_name
from fastgmm.io.csv_dialect import Dialect
from fastgmm.io.csv_header import HeaderFinder
from fastgmm.io.csv_separator import declared_separator, find_separator
from fastgmm.io.csv_text import CsvOptions, Record, check_widths, open_lines, split_records

_SEPARATOR_LINES = 60
_HEAD_CELLS, _LEAST_HEAD_ROWS = 1 << 15, 30  # wide files make do with fewer rows


class Layout(NamedTuple):
    """How to cut a file into cells."""

    dialect: Dialect
    skipped: int  # lines above the data
    width: int  # fields in a row; those beyond ``names`` come from trailing separators
    names: list[str]
    named: bool
    point_is_usual: bool | None  # 1.234 needs no proof; None if that depends on the integers


def find_layout(file: DataFile, options: CsvOptions) -> tuple[Layout, list[Record]]:
    """Return the file's layout and its first rows of data."""
    skipped = options.skip_rows or 0
    with open_lines(file, options.encoding, skipped) as text:
        lines = (line.removeprefix("# ") for line in text)  # as np.savetxt marks its header
        top = _take_lines(lines)
        if declared := declared_separator("".join(top[:1])):
            top, skipped = top[1:], skipped + 1
        separator = options.separator or declared or find_separator(top, options.decimal)
        dialect = Dialect(separator)
        dialect.observe("".join(top))
        found = (
            r for r in split_records(chain(top, lines), dialect, skipped, file) if any(r.cells)
        )
        records = list(islice(found, _LEAST_HEAD_ROWS))
        most = min(HEAD_ROWS + 1, _HEAD_CELLS // len(records[-1].cells)) if records else 0
        records += islice(found, max(most - len(records), 0))
    if not records:
        below = f" below skip_rows={options.skip_rows}" if options.skip_rows else ""
        raise ValueError(f"{file} is empty{below}: it has neither a header nor rows.")

    is_quoted = next(filter(str.strip, reversed(top))).startswith('"')
    finder = HeaderFinder(file, records, separator, options, is_quoted)
    start, width = finder.find(), finder.width
    start = start._replace(skipped=max(start.skipped, skipped))
    rows = [record for record in records if record.line > start.skipped]
    check_widths(file, rows, separator, width)

    given = start.names or [position_name(j) for j in range(width)]
    while len(given) > 1 and not given[-1] and not any(r.cells[len(given) - 1] for r in rows):
        given.pop()
    names = [name or f"Unnamed: {j}" for j, name in enumerate(given)]
    # Tabs and pipes are used with either mark.
    point_is_usual = separator != ";" if separator[0] in ", ;" else None
    return Layout(dialect, start.skipped, width, names, bool(start.names), point_is_usual), rows


def _take_lines(lines: Iterator[str]) -> list[str]:
    """Return the first lines, which show the separator. Blank ones do not count."""
    taken: list[str] = []
    count = 0
    while count < _SEPARATOR_LINES and (line := next(lines, None)) is not None:
        taken.append(line)
        count += bool(line.strip(' \t\r\n,;|"'))
    return taken
