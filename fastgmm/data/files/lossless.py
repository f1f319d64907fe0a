"""The type of a column of text that is carried along, not fitted."""

import pyarrow as pa
import pyarrow.compute as pc

from fastgmm.data.files.cells import EXPONENT, INFINITY, OTHER_MARK, clean, matches

# No leading zeros or plus signs, which mark codes, and no integers too long for a float64.
_EXACT_DECIMAL = {
    mark: rf"-?(((0|[1-9][0-9]{{0,14}})|(0|[1-9][0-9]*)?\{mark}[0-9]+){EXPONENT}|{INFINITY})"
    for mark in OTHER_MARK
}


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
        self._decimals &= matches(cells, _EXACT_DECIMAL[mark]).false_count == 0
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
