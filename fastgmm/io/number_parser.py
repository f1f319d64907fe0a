"""Reads the cells that are not plain numbers, and settles a file's decimal mark."""

from collections.abc import Callable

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

_LONG_CELL = 20  # bytes; such cells are mostly numbers with too many digits for the kernel


def _may_contain(cells: pa.Array, character: str) -> bool:
    """Look for a character in the array's bytes, which is far quicker than cell by cell."""
    data = cells.buffers()[2]
    return data is not None and bool((np.frombuffer(data, np.uint8) == ord(character)).any())


def _cast(cells: pa.Array, mark: str) -> pa.Array | None:
    """Return the cells as floats if all are plain numbers."""
    if _may_contain(cells, OTHER_MARK[mark]):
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

    def __init__(self, given: str | None, evident: str | None) -> None:
        self.mark, self._is_given = given or evident, given is not None
        self._on_trust: dict[str, str] = {}  # mark -> the first cell that relies on it

    def observe(self, cells: pa.Array) -> None:
        """Settle the mark, if some cells are numbers under one mark only."""
        if not any(_may_contain(cells, mark) for mark in OTHER_MARK):
            return
        spread = cells.take(np.arange(0, len(cells), 1 + len(cells) // 1000))
        for sample in map(clean, (spread, cells)):
            point, comma = (matches(sample, NUMBER_PATTERN[mark]).true_count for mark in ".,")
            if point != comma:
                self.mark = "." if point > comma else ","
                return

    def parse(self, cells: pa.Array, describe: Callable[[int], str]) -> pa.Array:
        """Return the cells as float64. ``describe`` names the cell at a position, for errors."""
        doubted = [mark for mark in ".," if mark != self.mark and _may_contain(cells, mark)]
        mark = self.mark or (doubted[-1] if doubted else ".")
        for suspect in () if self._is_given else doubted:
            if suspect not in self._on_trust:
                position = pc.index(matches(clean(cells), MAYBE_THOUSANDS[suspect]), True).as_py()
                if position >= 0:
                    self._on_trust[suspect] = describe(position)
        if self.mark:
            self.finish(point_is_usual=False)

        # A cast that fails is slow, so short cells, such as NA, are cleaned first.
        if cells.nbytes > _LONG_CELL * len(cells) and (numbers := _cast(cells, mark)) is not None:
            return numbers
        cells = clean(cells)
        if (numbers := _cast(cells, mark)) is not None:
            return numbers
        position = pc.index(matches(cells, NUMBER_PATTERN[mark]), False).as_py()
        if position < 0:
            cells = pc.replace_substring_regex(cells, f"[{OTHER_MARK[mark]}{GROUPING}]", "")
            cells = pc.replace_substring(pc.replace_substring(cells, MINUS, "-"), ",", ".")
            return cells.cast("float64")
        if is_number(cells[position].as_py()):
            raise ValueError(
                f"{describe(position)} is not a number where the decimal mark is {mark!r}. "
                f"Correct the cell, or pass decimal={OTHER_MARK[mark]!r}."
            )
        raise ValueError(
            f"{describe(position)} is not a number. Correct or empty the cell, "
            "or leave the column out with exclude=."
        )

    def finish(self, point_is_usual: bool) -> None:
        """Raise if a cell was read on trust that nothing has borne out."""
        settled = self.mark or ("." if point_is_usual else None)
        for mark, cell in self._on_trust.items():
            if mark != settled:
                raise ValueError(
                    f"{cell} could be a decimal or have a thousands separator. Pass "
                    f"decimal={mark!r} for the first, or decimal={OTHER_MARK[mark]!r} otherwise."
                )
