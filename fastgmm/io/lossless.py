"""The type of a column of text that is carried along, not fitted."""

import re
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from fastgmm.io.cells import MAYBE_THOUSANDS, OTHER_MARK, clean, matches

# No leading zeros or plus signs, which mark codes, and no integers too long for a float64.
# Exponents are as programs print them, which codes such as 12e3 and 1E5 are not.
_EXACT_DECIMAL = {
    mark: rf"-?(0|[1-9][0-9]{{0,14}}|(0|[1-9][0-9]*)?\{mark}[0-9]+|inf|Inf|Infinity"
    rf"|[0-9](\{mark}[0-9]+[eE][-+]?|[eE][-+])([0-2]?[0-9]?[0-9]|30[0-7]))"
    for mark in OTHER_MARK
}
_SAFE_DIGITS = 15  # so many always survive a float64
_COMPARED_CELLS = 10_000


def _is_printed_float(cell: str) -> bool:
    digits, value = len(re.sub(r"[eE].*|\D", "", cell).strip("0")), float(cell)
    if digits <= _SAFE_DIGITS:
        return True
    return Decimal(cell) in (Decimal(f"{value:.{digits - 1}e}"), Decimal(repr(value)))


def _survive_as_floats(decimals: pa.Array) -> bool:
    """Say whether all digits are those of the nearest floats, unlike a time's nanoseconds."""
    cells = decimals.filter(pc.greater(pc.binary_length(decimals), _SAFE_DIGITS + 1))
    cells = pc.replace_substring(cells, ",", ".")
    unlike = cells.filter(pc.not_equal(cells, cells.cast("float64").cast("string")))
    return all(map(_is_printed_float, unlike.to_pylist()))


class LosslessType:
    """Finds the first of int64, float64 and text that loses nothing of a whole column."""

    def __init__(self) -> None:
        self._has_values, self._integers, self._decimals = False, True, True
        self._spellings = pa.array([], pa.string())

    def observe(self, cells: pa.Array, mark: str | None) -> None:
        """Take more of the column into account. Without a ``mark``, 1.500 may be thousands."""
        if not (self._integers or self._decimals):
            return
        cells = clean(cells).drop_null()
        self._has_values |= len(cells) > 0
        self._decimals = (
            self._decimals
            and matches(cells, _EXACT_DECIMAL[mark or "."]).false_count == 0
            and (mark is not None or matches(cells, MAYBE_THOUSANDS["."]).true_count == 0)
            and _survive_as_floats(cells)
            and self._stay_distinct(cells)
        )
        try:
            self._integers = self._integers and cells.cast("int64").cast("string").equals(cells)
        except pa.ArrowInvalid:
            self._integers = False

    def _stay_distinct(self, cells: pa.Array) -> bool:
        """Say whether the first distinct decimals are distinct floats, unlike 1.1 and 1.10."""
        if len(self._spellings) == _COMPARED_CELLS:
            return True
        decimals = cells.filter(pc.match_substring_regex(cells, "^[1-9][0-9]*[.,][0-9]+$"))
        self._spellings = pa.concat_arrays([self._spellings, decimals]).unique()[:_COMPARED_CELLS]
        return len(restore(self._spellings, pa.float64()).unique()) == len(self._spellings)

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
