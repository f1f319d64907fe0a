"""What a cell of text means: a number under some decimal mark, a missing value, or a word."""

import re
from collections import Counter
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from fastgmm.io.kinds import EMPTY, NUMBER, OTHER_VECTOR, TEXT, TIMESTAMP

PADDING = ' \t\xa0"'  # a quote stays in its cell when a space precedes it
# A dash is not here: it also stands for zero, and for "no unit" in a row of units.
MISSING = frozenset(
    {"", "?", ".", "na", "n/a", "n.a.", "#na", "#n/a", "<na>", "nan", "-nan", "null", "none", "\\n"}
)
OTHER_MARK = {".": ",", ",": "."}
MINUS = "\N{MINUS SIGN}"
GROUPING = " '\xa0\u202f\u2019"

# These patterns serve both Python's re and Arrow's RE2.
_SIGN, EXPONENT, INFINITY = f"[-+{MINUS}]?", "([eE][-+]?[0-9]+)?", "(?i:inf|infinity)"
NUMBER_PATTERN = {
    mark: rf"{_SIGN}(([0-9]+(\{mark}[0-9]*)?|\{mark}[0-9]+){EXPONENT}|{INFINITY}"
    rf"|[1-9][0-9]{{0,2}}([{other}{GROUPING}][0-9]{{3}})+(\{mark}[0-9]*)?)"
    for mark, other in OTHER_MARK.items()
}
MAYBE_THOUSANDS = {mark: rf"{_SIGN}[1-9][0-9]{{0,2}}\{mark}[0-9]{{3}}" for mark in OTHER_MARK}
_MATCH_NUMBER = {
    mark: re.compile(pattern).fullmatch
    for mark, pattern in [*NUMBER_PATTERN.items(), (None, "|".join(NUMBER_PATTERN.values()))]
}
# One match over a whole column is ten times quicker than one for each cell.
_ALL_PLAIN = re.compile(r"(?:-?[0-9]++(?:[.,][0-9]++)?+(?:[eE][-+]?[0-9]++)?+\0)++").fullmatch
_INTEGER = re.compile("-?[0-9]{1,100}").fullmatch
_NEGATIVE = re.compile(r"\([\d.,]+\)|[\d.,]+-")  # in accounts, though brackets have other uses
_VECTOR = re.compile(r"[\[{]+[-+,\d\seE]*+\.[-+.,\d\seE]*+[\]}]+")
_DATE_OR_TIME = re.compile(r"\d{1,4}([-/.])\w{1,3}\1\d{1,4}([ T].*)?|\d\d?:\d\d.*|\d{4}-\d\d")


def is_number(cell: str, mark: str | None = None) -> bool:
    """Tell whether a trimmed cell is a number, under one decimal mark or under either."""
    return _MATCH_NUMBER[mark](cell) is not None


def is_integer(cell: str) -> bool:
    """Tell whether a trimmed cell is written as a whole number."""
    return _INTEGER(cell) is not None


def is_missing(cell: str) -> bool:
    """Tell whether a trimmed cell is empty or spells a missing value."""
    return cell.lower() in MISSING


def is_word(cell: str) -> bool:
    """Tell whether a trimmed cell is neither a number nor missing."""
    return not is_number(cell) and not is_missing(cell)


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
    if numbers and all(map(_NEGATIVE.fullmatch, words)):
        return NUMBER
    for kind, pattern in (TIMESTAMP, _DATE_OR_TIME), (OTHER_VECTOR, _VECTOR):
        if 2 * sum(n for word, n in words.items() if pattern.fullmatch(word)) > words.total():
            return kind
    return TEXT


def clean(cells: pa.Array) -> pa.Array:
    """Trim the cells, and turn the missing ones into nulls."""
    cells = pc.utf8_trim(cells, PADDING)
    missing = pc.is_in(pc.ascii_lower(cells), pa.array(list(MISSING)))
    return pc.if_else(missing, pa.scalar(None, pa.string()), cells)


def matches(cells: pa.Array, pattern: str) -> pa.Array:
    """Tell for each cell whether all of it matches."""
    return pc.match_substring_regex(cells, f"^({pattern})$")
