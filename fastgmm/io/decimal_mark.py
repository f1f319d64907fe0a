"""Which decimal mark a file has, and the numbers that are not plainly written under it."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import filterfalse

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastgmm.io.cells import (
    GROUPING,
    MAYBE_THOUSANDS,
    MINUS,
    NUMBER_PATTERN,
    OTHER_MARK,
    clean,
    is_number,
    matches,
)


class CellError(ValueError):
    """A position among some cells, and what is wrong there."""


def marks_in(cells: pa.Array) -> list[str]:
    """Return the marks in an array's bytes, which is far quicker than looking cell by cell."""
    data = np.frombuffer(cells.buffers()[2] or b"", np.uint8)
    return [mark for mark in OTHER_MARK if (data == ord(mark)).any()]


def evident_mark(columns: Sequence[Sequence[str]], point_is_usual: bool) -> str | None:
    """Return the decimal mark, if some trimmed cells have only one and leave no doubt of it."""
    text = "".join(map("".join, columns))
    marks = [mark for mark in OTHER_MARK if mark in text]
    if len(marks) != 1:
        return None
    mark, is_doubtful = marks[0], re.compile(MAYBE_THOUSANDS[marks[0]]).fullmatch
    cells = (cell for column in columns for cell in column if mark in cell)
    telling = next(filterfalse(is_doubtful, cells), None)
    is_evident = is_number(telling, mark) if telling else mark == "." and point_is_usual
    return mark if is_evident else None


def search_mark(blocks: Iterable[tuple[pa.Array, int]], point_is_usual: bool | None) -> str | None:
    """Read numeric columns, given end to end and with their count, until a cell shows the mark.

    If ``point_is_usual`` is None, it is so unless a column has the likes of 987 beside 1.234.
    """
    seen = np.zeros((2, 1), bool)
    for cells, n_columns in blocks:
        cells = clean(cells).fill_null("")
        point, comma = (matches(cells, NUMBER_PATTERN[mark]).true_count for mark in ".,")
        if point != comma:
            return "." if point > comma else ","
        forms = [matches(cells, form) for form in ("[-+]?[0-9]+", MAYBE_THOUSANDS["."])]
        seen = seen | np.array(forms).reshape(2, n_columns, -1).any(axis=2)
    if point_is_usual is None:
        point_is_usual = not np.all(seen, axis=0).any()
    return "." if point_is_usual else None


def to_floats(cells: pa.Array, mark: str | None, is_given: bool) -> pa.Array:
    """Convert cells that may be padded, grouped or missing. Raise `CellError` at any other."""
    cells, found = clean(cells), marks_in(cells)
    for suspect in () if is_given else (other for other in found if other != mark):
        if (at := pc.index(matches(cells, MAYBE_THOUSANDS[suspect]), True).as_py()) >= 0:
            raise CellError(
                at,
                f"could be a decimal or have a thousands separator. Pass decimal={suspect!r} "
                f"for the first, or decimal={OTHER_MARK[suspect]!r} otherwise.",
            )
    mark = mark or "."
    if OTHER_MARK[mark] not in found:
        with suppress(pa.ArrowInvalid):
            return pc.replace_substring(cells, ",", ".").cast("float64")
    if (at := pc.index(matches(cells, NUMBER_PATTERN[mark]), False).as_py()) >= 0:
        if is_number(cells[at].as_py()):
            fix = f"Correct the cell, or pass decimal={OTHER_MARK[mark]!r}."
            raise CellError(at, f"is not a number where the decimal mark is {mark!r}. {fix}")
        fix = "Correct or empty the cell, or leave the column out with exclude=."
        raise CellError(at, f"is not a number. {fix}")
    cells = pc.replace_substring_regex(cells, f"[{OTHER_MARK[mark]}{GROUPING}]", "")
    return pc.replace_substring(pc.replace_substring(cells, MINUS, "-"), ",", ".").cast("float64")
