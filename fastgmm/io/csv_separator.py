"""Which character separates the cells of a CSV file."""

import re
from collections import Counter
from collections.abc import Sequence

from fastgmm.io.cells import is_missing, is_number, is_word
from fastgmm.io.csv_dialect import ALIGNED, Dialect
from fastgmm.io.csv_text import LINE_END, Record, split_records

_CANDIDATES = ";\t|,"  # commas also occur in numbers and prose, so they lose ties
_QUOTED = re.compile(rf'"(?<![^{_CANDIDATES}\r\n]")[^"]*+(?:""[^"]*+)*"?')
_HAS_SPARE_SPACE = re.compile(r"^ |  | $").search


def declared_separator(line: str) -> str | None:
    """Return the separator that Excel's ``sep=;`` line declares."""
    match = re.fullmatch(r'"?sep=([\t -~])"?[,;\t]*\s*', line, re.IGNORECASE)
    return match[1] if match else None


def table_width(records: Sequence[Record]) -> int:
    """Return the commonest width among the rows with numbers, which titles seldom have."""
    if len(widths := Counter(len(record.cells) for record in records)) == 1:
        return next(iter(widths))
    rows = [record for record in records if any(map(is_number, record.cells))] or records
    widths = Counter(len(record.cells) for record in rows)
    return max(widths, key=widths.__getitem__, default=1)


def find_separator(lines: Sequence[str], decimal: str | None) -> str:
    """Return the separator under which the first lines look most like a table of numbers."""
    # The lines of a long quoted cell must not pass for rows.
    text = _QUOTED.sub(lambda m: '"text"' if LINE_END.search(m[0]) else m[0], "".join(lines))
    lines = list(filter(str.strip, LINE_END.split(text)))
    if decimal == "," and _is_one_column(lines):
        return ";"
    text = "".join(lines)
    candidates = [separator for separator in _CANDIDATES if separator in text]
    if candidates == [","] and " " not in text:
        return ","
    tables = {s: rows for s in candidates if (rows := _table_rows(lines, s))}
    if len(tables) == 1:
        return next(iter(tables))
    if tables:
        return max(tables, key=lambda separator: _score(tables[separator]))
    words = list(filter(is_word, map(str.strip, lines)))
    # One name above one column, of numbers such as 1 234.
    if 0 < 2 * len(words) <= len(lines) and " " not in words[-1]:
        return ","
    for separator in " ", ALIGNED:
        rows = _table_rows(lines, separator)
        if rows and all(map(all, rows)) and any(map(is_number, rows[-1])):
            # In aligned columns, the widest rows may have single spaces.
            return ALIGNED if any(map(_HAS_SPARE_SPACE, lines[-len(rows) :])) else separator
    return ","


def _is_one_column(lines: Sequence[str]) -> bool:
    """Tell whether the lines are single numbers with decimal commas."""
    values = [line.strip() for line in lines[1:] if not is_missing(line.strip())]
    are_numbers = sum(is_number(value, ",") for value in values) * 2 > len(values)
    return are_numbers and ("," not in lines[0] or is_number(lines[0].strip()))


def _score(rows: list[list[str]]) -> tuple[bool, bool, int]:
    # Counting characters, not cells, keeps 1,5;2,5 from being cut at its commas.
    digits = sum(len(cell) for row in rows for cell in row if is_number(cell))
    return digits > 0, all(map(_is_plain_name, rows[0])), digits


def _table_rows(lines: Sequence[str], separator: str) -> list[list[str]]:
    """Return the rows of the table that a separator makes, if it has several columns."""
    records = list(split_records((line + "\n" for line in lines), Dialect(separator)))
    width = table_width(records)
    if width < 2 or 2 * sum(len(record.cells) == 1 for record in records) > len(records) + 1:
        return []
    return [record.cells for record in records if len(record.cells) == width]


def _is_plain_name(cell: str) -> bool:
    return not cell.lstrip("+-")[:1].isdigit() and not set(cell) & set(_CANDIDATES)
