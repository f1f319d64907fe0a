"""What a cell of text means: a number under some decimal mark, a missing value, or a word."""

import re
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastgmm.data.files.base import EMPTY, NUMBER, TEXT, TIMESTAMP

PADDING = ' \t\xa0"'  # a quote stays in its cell when a space precedes it
# A dash is not here: it also stands for zero, and for "no unit" in a row of units.
_MISSING = frozenset(
    {"", "?", ".", "na", "n/a", "n.a.", "#na", "#n/a", "<na>", "nan", "-nan", "null", "none", "\\n"}
)
_OTHER_MARK = {".": ",", ",": "."}
_MINUS = "\N{MINUS SIGN}"
_GROUPING = " '\xa0\u202f\u2019"

# These patterns serve both Python's re and Arrow's RE2.
_SIGN, _EXPONENT, _INFINITY = f"[-+{_MINUS}]?", "([eE][-+]?[0-9]+)?", "(?i:inf|infinity)"
_NUMBER = {
    mark: rf"{_SIGN}(([0-9]+(\{mark}[0-9]*)?|\{mark}[0-9]+){_EXPONENT}|{_INFINITY}"
    rf"|[1-9][0-9]{{0,2}}([{other}{_GROUPING}][0-9]{{3}})+(\{mark}[0-9]*)?)"
    for mark, other in _OTHER_MARK.items()
}
_MAYBE_THOUSANDS = {mark: rf"{_SIGN}[1-9][0-9]{{0,2}}\{mark}[0-9]{{3}}" for mark in _OTHER_MARK}
# No leading zeros or plus signs, which mark codes, and no integers too long for a float64.
_EXACT_DECIMAL = {
    mark: rf"-?(((0|[1-9][0-9]{{0,14}})|(0|[1-9][0-9]*)?\{mark}[0-9]+){_EXPONENT}|{_INFINITY})"
    for mark in _OTHER_MARK
}
_MATCH_NUMBER = {
    mark: re.compile(pattern).fullmatch
    for mark, pattern in [*_NUMBER.items(), (None, "|".join(_NUMBER.values()))]
}
# One match over a whole column is ten times quicker than one for each cell.
_ALL_PLAIN = re.compile(r"(?:-?[0-9]++(?:[.,][0-9]++)?+(?:[eE][-+]?[0-9]++)?+\0)++").fullmatch
_ALL_INTEGERS = re.compile(r"(?:-?[0-9]{1,100}+\0)++").fullmatch
_DATE_OR_TIME = re.compile(r"\d{1,4}([-/.])\w{1,3}\1\d{1,4}([ T].*)?|\d\d?:\d\d.*|\d{4}-\d\d")


def is_number(cell: str, mark: str | None = None) -> bool:
    """Tell whether a trimmed cell is a number, under one decimal mark or under either."""
    return _MATCH_NUMBER[mark](cell) is not None


def are_integers(cells: Sequence[str]) -> bool:
    """Tell whether there are trimmed cells, and all are written as whole numbers."""
    return _ALL_INTEGERS("\0".join(cells) + "\0") is not None


def is_integer(cell: str) -> bool:
    """Tell whether a trimmed cell is written as a whole number."""
    return are_integers([cell])


def is_missing(cell: str) -> bool:
    """Tell whether a trimmed cell is empty or spells a missing value."""
    return cell.lower() in _MISSING


def is_word(cell: str) -> bool:
    """Tell whether a trimmed cell is neither a number nor missing."""
    return not is_number(cell) and not is_missing(cell)


def may_be_thousands(cell: str) -> bool:
    """Tell whether a trimmed cell is like 1.234."""
    return re.fullmatch(_MAYBE_THOUSANDS["."], cell) is not None


def kind_of_cells(cells: Sequence[str]) -> str:
    """Return the kind of a column from some of its trimmed cells.

    A doubtful column counts as numeric: its words then raise errors, where text is left out.
    """
    values = list(filter(None, cells))
    if _ALL_PLAIN("\0".join(values[: (len(values) + 1) // 2]) + "\0"):
        return NUMBER
    numbers: Counter[str] = Counter()
    words: Counter[str] = Counter()
    for cell, count in Counter(values).items():
        if not is_missing(cell):
            (numbers if is_number(cell) else words)[cell] = count
    if not numbers and not words:
        return EMPTY
    if numbers.total() >= words.total() or len(numbers) > len(words):
        return NUMBER
    dates = sum(count for word, count in words.items() if _DATE_OR_TIME.fullmatch(word))
    return TIMESTAMP if 2 * dates > words.total() else TEXT


def evident_mark(columns: Sequence[Sequence[str]]) -> str | None:
    """Return the decimal mark, if some trimmed cells have only one and need it."""
    texts = list(map("".join, columns))
    marks = [mark for mark in _OTHER_MARK if any(mark in text for text in texts)]
    if len(marks) != 1:
        return None
    mark, other = marks[0], _OTHER_MARK[marks[0]]
    cells = (cell for column in columns for cell in column if mark in cell)
    return mark if any(is_number(c, mark) and not is_number(c, other) for c in cells) else None


def may_contain(cells: pa.Array, character: str) -> bool:
    """Look for a character in the array's bytes, which is far quicker than cell by cell."""
    data = cells.buffers()[2]
    return data is not None and bool((np.frombuffer(data, np.uint8) == ord(character)).any())


def clean(cells: pa.Array) -> pa.Array:
    """Trim the cells, and turn the missing ones into nulls."""
    cells = pc.utf8_trim(cells, PADDING)
    missing = pc.is_in(pc.ascii_lower(cells), pa.array(list(_MISSING)))
    return pc.if_else(missing, pa.scalar(None, pa.string()), cells)


def _matches(cells: pa.Array, pattern: str) -> pa.Array:
    return pc.match_substring_regex(cells, f"^({pattern})$")


def _cast(cells: pa.Array, mark: str) -> pa.Array | None:
    """Return the cells as floats if all are plain numbers, which is the common and quick case."""
    if may_contain(cells, _OTHER_MARK[mark]):
        return None
    try:
        numbers = (cells if mark == "." else pc.replace_substring(cells, ",", ".")).cast("float64")
    except pa.ArrowInvalid:
        return None
    return None if pc.any(pc.is_nan(numbers)).as_py() else numbers


class NumberParser:
    """Turns one file's cells into floats, and settles its decimal mark on the way.

    Unless the mark is given, 1,234 is read as a decimal on trust. It is an error if no cell of
    the file bears that out.
    """

    def __init__(self, given: str | None, evident: str | None, point_is_usual: bool) -> None:
        self.mark, self._is_given = given or evident, given is not None
        self._point_is_usual = point_is_usual
        self._on_trust: dict[str, str] = {}  # mark -> the first cell that relies on it

    def observe(self, cells: pa.Array) -> None:
        """Settle the mark, if some cells are numbers under one mark only."""
        if not any(may_contain(cells, mark) for mark in _OTHER_MARK):
            return
        spread = cells.take(np.arange(0, len(cells), 1 + len(cells) // 1000))
        for sample in map(clean, (spread, cells)):
            point, comma = (_matches(sample, _NUMBER[mark]).true_count for mark in ".,")
            if point != comma:
                self.mark = "." if point > comma else ","
                return

    def parse(self, cells: pa.Array, describe: Callable[[int], str]) -> pa.Array:
        """Return the cells as float64. ``describe`` names the cell at a position, for errors."""
        doubted = [mark for mark in ".," if mark != self.mark and may_contain(cells, mark)]
        mark = self.mark or (doubted[-1] if doubted else ".")
        for suspect in () if self._is_given else doubted:
            if suspect not in self._on_trust:
                position = pc.index(_matches(clean(cells), _MAYBE_THOUSANDS[suspect]), True).as_py()
                if position >= 0:
                    self._on_trust[suspect] = describe(position)
        if self.mark:
            self.finish()

        if (numbers := _cast(cells, mark)) is not None:
            return numbers
        cells = clean(cells)
        if (numbers := _cast(cells, mark)) is not None:
            return numbers
        position = pc.index(_matches(cells, _NUMBER[mark]), False).as_py()
        if position < 0:
            cells = pc.replace_substring_regex(cells, f"[{_OTHER_MARK[mark]}{_GROUPING}]", "")
            cells = pc.replace_substring(pc.replace_substring(cells, _MINUS, "-"), ",", ".")
            return cells.cast("float64")
        if is_number(cells[position].as_py()):
            raise ValueError(
                f"{describe(position)} is not a number where the decimal mark is {mark!r}. "
                f"Correct the cell, or pass decimal={_OTHER_MARK[mark]!r}."
            )
        raise ValueError(
            f"{describe(position)} is not a number. Correct or empty the cell, "
            "or leave the column out with exclude=."
        )

    def finish(self) -> None:
        """Raise if a cell was read on trust that nothing has borne out."""
        settled = self.mark or ("." if self._point_is_usual else None)
        for mark, cell in self._on_trust.items():
            if mark != settled:
                raise ValueError(
                    f"{cell} could be a decimal or have a thousands separator. Pass "
                    f"decimal={mark!r} for the first, or decimal={_OTHER_MARK[mark]!r} otherwise."
                )


class LosslessType:
    """Finds the first of int64, float64 and text that loses nothing of a whole column."""

    def __init__(self) -> None:
        self._has_values, self._integers, self._decimals = False, True, True

    def observe(self, cells: pa.Array, mark: str) -> None:
        """Take more of the column into account."""
        if not (self._integers or self._decimals):
            return
        cells = clean(cells).drop_null()
        self._has_values |= len(cells) > 0
        self._decimals &= _matches(cells, _EXACT_DECIMAL[mark]).false_count == 0
        try:
            self._integers = self._integers and cells.cast("int64").cast("string").equals(cells)
        except pa.ArrowInvalid:
            self._integers = False

    @property
    def type(self) -> pa.DataType:
        """The type for all cells so far."""
        if not self._has_values or not (self._integers or self._decimals):
            return pa.string()
        return pa.int64() if self._integers else pa.float64()


def restore(cells: pa.Array, lossless: pa.DataType) -> pa.Array:
    """Convert cells to the type that ``LosslessType`` found for them."""
    if lossless == pa.string():
        return cells
    return pc.replace_substring(clean(cells), ",", ".").cast(lossless)
