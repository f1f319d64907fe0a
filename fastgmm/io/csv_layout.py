"""Where the table lies in a CSV file, as its first lines and the user's options settle it."""

from collections.abc import Iterable
from typing import NamedTuple

from fastgmm.io.base import HEAD_ROWS, DataFile, position_name
from fastgmm.io.cells import is_integer, may_be_thousands
from fastgmm.io.csv_header import HeaderFinder
from fastgmm.io.csv_separator import declared_separator, find_separator
from fastgmm.io.csv_text import CsvOptions, Record, check_widths, open_lines, split_records

_HEAD_CHARACTERS, _MIN_HEAD_ROWS = 1 << 19, 30  # wide files make do with fewer rows


class Layout(NamedTuple):
    """How to cut a file into cells."""

    separator: str
    skipped: int  # lines above the data
    width: int  # fields in a row; those beyond ``names`` come from trailing separators
    names: list[str]
    named: bool
    has_index: bool  # the first column has no name
    # 1.234 is a decimal unless the file shows otherwise. None: so far, no column has integers too.
    point_is_usual: bool | None


def find_layout(file: DataFile, options: CsvOptions) -> tuple[Layout, list[Record]]:
    """Return the file's layout and its first rows of data."""
    skipped = options.skip_rows or 0
    with open_lines(file, options.encoding, skipped) as text:
        lines, is_whole = _take_head(text)
    declared = declared_separator(lines[0]) if lines else None
    if declared:
        lines, skipped = lines[1:], skipped + 1
    lines = [line.removeprefix("# ") for line in lines]  # as np.savetxt marks its header
    separator = options.separator or declared or find_separator(file, lines, options.decimal)
    records = [r for r in split_records(file, lines, separator, skipped) if any(r.cells)]
    if not is_whole and len(records) > 1:
        records.pop()  # the head may end inside a quoted cell
    if not records:
        below = f" below skip_rows={options.skip_rows}" if options.skip_rows else ""
        raise ValueError(f"{file} is empty{below}: it has neither a header nor rows.")

    is_quoted = lines[records[-1].line - skipped - 1].startswith('"')
    finder = HeaderFinder(file, records, separator, options, is_quoted)
    start, width = finder.find(), finder.width
    if width == 1 and start.names is None:  # empty lines at the top are missing values too
        start = start._replace(skipped=skipped)
    rows = [record for record in records if record.line > start.skipped]
    check_widths(file, rows, separator, width)

    given = start.names or [position_name(j) for j in range(width)]
    while len(given) > 1 and not given[-1] and not any(r.cells[len(given) - 1] for r in rows):
        given.pop()
    layout = Layout(
        separator,
        start.skipped,
        width,
        names=[name or f"Unnamed: {j}" for j, name in enumerate(given)],
        named=start.names is not None,
        has_index=not given[0],
        point_is_usual=_point_is_usual(separator, rows),
    )
    return layout, rows


def _take_head(text: Iterable[str]) -> tuple[list[str], bool]:
    """Return the first lines, and whether they are the whole file."""
    lines, rows, characters = [], 0, 0
    for line in text:
        lines.append(line)
        rows += bool(line.strip(' \t\r\n,;|"'))
        characters += len(line)
        if rows > HEAD_ROWS or (characters > _HEAD_CHARACTERS and rows > _MIN_HEAD_ROWS):
            return lines, False
    return lines, True


def _point_is_usual(separator: str, rows: list[Record]) -> bool | None:
    if separator[0] in ", ;":
        return separator != ";"
    # Tabs and pipes are used everywhere, so only the likes of 987 above 1.234 raise a doubt.
    columns = zip(*(record.cells for record in rows), strict=True)
    is_mixed = any(any(map(is_integer, c)) and any(map(may_be_thousands, c)) for c in columns)
    return False if is_mixed else None
