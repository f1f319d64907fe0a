"""Cuts whole lines of CSV into cells, and reads the plain numbers among them, in one pass.

pyarrow's reader takes several times as long. What a cell means is not decided here: one that is
neither empty nor a plain number comes back as text.
"""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numba import types

from fastgmm.io.csv_text import ALIGNED
from fastgmm.io.decimals import MARGIN, read_number
from fastgmm.kernels.runtime.compiler import array_type, inlined, kernel
from fastgmm.kernels.simd.pointer import Pointer, pointer

# A field's role is its column in the matrix of numbers, or one of these.
IGNORED, AS_TEXT = -1, -2

_LF, _CR, _QUOTE, _SPACE, _TAB = b'\n\r" \t'
_NO_MARK = -1
_OPEN, _MALFORMED = -1, -2


class Cut(NamedTuple):
    """The rows in some lines, less the blank ones."""

    numbers: np.ndarray  # (N, D), with NaN for a cell that is empty or among ``texts``
    texts: pa.Array  # unquoted, in the order of the file
    rows: np.ndarray  # of each text
    fields: np.ndarray
    last_row: bytes
    end: int  # the position after it; a row with an open quote may follow


@inlined
def _ends_line(byte: int) -> bool:
    return (byte == _LF) | (byte == _CR)


@inlined
def _after_line_end(text: Pointer, at: int) -> int:
    return at + 1 + (text[at] == _CR and text[at + 1] == _LF)


@inlined
def _skip_spaces(text: Pointer, at: int, wanted: bool) -> int:
    while wanted and text[at] == _SPACE:
        at += 1
    return at


@inlined
def _skip_blank_row(text: Pointer, start: int, separator: int, width: int) -> int:
    """Return the start of the next line if this one has only padding and separators."""
    at, is_quoted, is_row = start, False, width == 1  # in one column, it is a missing value
    while not _ends_line(text[at]):
        if text[at] == _QUOTE:
            is_quoted = not is_quoted
        elif text[at] == separator and not is_quoted:
            is_row = False
        elif text[at] == 0xC2 and text[at + 1] == 0xA0:  # a no-break space
            at += 1
        elif text[at] != _SPACE and text[at] != _TAB:
            return start
        at += 1
    return start if is_quoted or is_row else _after_line_end(text, at)


@inlined
def _read_cell(text: Pointer, at: int, separator: int, mark: int) -> tuple[float, int]:
    """Return the plain number that starts a cell, or NaN, and the position after its padding."""
    is_quoted = text[at] == _QUOTE
    if is_quoted:
        at += 1
    else:
        at, mark = (
            _skip_spaces(text, at, separator != _SPACE),
            _NO_MARK if mark == separator else mark,
        )
    value, at = read_number(text, at, mark)
    if is_quoted:
        return (value, at + 1) if text[at] == _QUOTE else (np.nan, at)
    return value, _skip_spaces(text, at, separator != _SPACE)


@inlined
def _copy_cell(
    text: Pointer, at: int, size: int, separator: int, out: Pointer, used: int
) -> tuple[int, int]:
    """Append a cell to ``out``, unquoted. Return the positions after it in both."""
    has_line_break = False
    if text[at] == _QUOTE:
        at += 1
        while text[at] != _QUOTE or text[at + 1] == _QUOTE:
            has_line_break |= _ends_line(text[at])
            out[used] = text[at]
            at, used = at + 1 + (text[at] == _QUOTE), used + 1
            if at == size:
                return _OPEN, used
        at += 1
    while text[at] != separator and not _ends_line(text[at]):
        if has_line_break:  # the quote that closed the cell was meant to open another
            return _MALFORMED, used
        out[used] = text[at]
        at, used = at + 1, used + 1
    return at, used


@kernel()
def survey_kernel() -> tuple[Any, Any]:
    """Build the count of line ends, which also gives the union of all bytes' bits."""

    def survey(data: Any) -> tuple[int, int]:
        count, all_bits = np.int32(0), np.uint8(0)  # narrow, so that a vector holds more
        for i in range(len(data)):
            count = np.int32(count + _ends_line(data[i]))
            all_bits = np.uint8(all_bits | data[i])
        return int(count), int(all_bits)

    return survey, (array_type(np.uint8),)


@kernel()
def cutting_kernel() -> tuple[Any, Any]:
    """Build the loop over rows. It returns the numbers of rows and texts, and two positions."""

    def cut(
        data: Any,
        size: int,
        separator: int,
        is_aligned: bool,
        mark: int,
        roles: Any,
        numbers: Any,
        copies: Any,
        offsets: Any,
        cells: Any,
    ) -> tuple[int, int, int, int]:
        text, out, role, width = pointer(data), pointer(copies), pointer(roles), len(roles)
        row, n_rows, n_texts, last_row, at = pointer(numbers), 0, 0, MARGIN, MARGIN
        offsets[0] = 0
        while at < size:
            start, earlier_texts = at, n_texts
            at = _skip_blank_row(text, start, separator, width)
            if at > start:
                continue
            at = _skip_spaces(text, at, is_aligned)
            for field in range(width):
                end, is_read = at, False
                if role[field] >= 0:
                    value, end = _read_cell(text, at, separator, mark)
                    is_read = value == value or end == at
                    if not (is_read and (text[end] == separator or _ends_line(text[end]))):
                        value, is_read = np.nan, False
                    row[role[field]] = value
                if not is_read:
                    end, used = _copy_cell(text, at, size, separator, out, offsets[n_texts])
                    if end < 0:
                        return n_rows, earlier_texts, last_row, start if end == _OPEN else end
                    if role[field] != IGNORED:
                        cells[n_texts], offsets[n_texts + 1] = n_rows * width + field, used
                        n_texts += 1
                if is_aligned and text[end] == _SPACE:  # go to the run's last, or to the line end
                    end = _skip_spaces(text, end, True)
                    end -= not _ends_line(text[end])
                if (text[end] == separator) == (field == width - 1):
                    return n_rows, n_texts, last_row, _MALFORMED
                at = end + 1
            at, last_row = _after_line_end(text, at - 1), start
            row, n_rows = row + numbers.shape[1], n_rows + 1
        return n_rows, n_texts, last_row, at

    kinds = (np.float64, 2), (np.uint8, 1), (np.int32, 1), (np.int32, 1)
    outputs = [array_type(*kind, readonly=False) for kind in kinds]
    return cut, (
        array_type(np.uint8),
        types.intp,
        types.intp,
        types.boolean,
        types.intp,
        array_type(np.intp),
        *outputs,
    )


def cut_lines(lines: np.ndarray, separator: str, mark: str | None, roles: np.ndarray) -> Cut | None:
    """Cut whole lines of UTF-8, which lie between margins. Return None if a row is malformed.

    Without a ``mark``, only integers are plain numbers.
    """
    size, width = len(lines) - MARGIN, len(roles)
    n_lines, all_bits = survey_kernel()(lines[MARGIN:])
    if all_bits > 127:
        str(lines[MARGIN:].data, "utf-8")  # raises if it is not
    most_rows = min(n_lines, size // width) + 1
    numbers = np.empty((most_rows, np.count_nonzero(roles >= 0)))
    copies = np.empty(size, np.uint8)
    offsets, cells = np.empty((2, most_rows * width + 1), np.int32)
    codes = ord(separator[0]), separator == ALIGNED, ord(mark) if mark else _NO_MARK
    n_rows, n_texts, last_row, end = cutting_kernel()(
        lines, size, *codes, roles, numbers, copies, offsets, cells
    )
    if end == _MALFORMED:
        return None
    # Copies, so that a text that is kept does not keep these far larger arrays.
    buffers = (part.copy() for part in (offsets[: n_texts + 1], copies[: offsets[n_texts]]))
    texts = pa.StringArray.from_buffers(n_texts, *map(pa.py_buffer, buffers))
    rows, fields = np.divmod(cells[:n_texts], width)
    return Cut(numbers[:n_rows], texts, rows, fields, bytes(lines[last_row:end]), end)
