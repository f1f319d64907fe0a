"""Where quoted cells end, so that a file can be split between records and given to Arrow."""

import io
import re
from collections.abc import Iterator
from enum import IntEnum

import numpy as np

ALIGNED = "  "  # as a separator: any run of spaces, except at the ends of a line
_LONGEST_CELL = 1 << 28  # characters; a quote that is never closed must not fill the memory

# What lies between a cell's quotes. RFC 4180 doubles a quote there, and Spark escapes it.
_DOUBLED, _ESCAPED = r'[^"]*+(?:""[^"]*+)*', r'[^"\\]*+(?:\\[\s\S][^"\\]*+)*'
# Also tolerated: a quote inside a bare cell, and text after a quoted one with no line break.
_LOOSE = r'|(?<=[^{0}\r\n]")|[^"\r\n]*+(?:""[^"\r\n]*+)*"(?!")'


class _Quotes(IntEnum):
    MALFORMED = 0
    OPEN = 1
    CLOSED = 2


class Dialect:
    """A file's separator and its way to write a quote, which the first telling cell shows."""

    def __init__(self, separator: str) -> None:
        self.separator, self._has_escapes = separator, False
        self._class = re.escape(separator[0])
        self._opening = rf'(?<![^{self._class}\r\n]")'  # holds after a cell's first character

    def observe(self, text: str) -> None:
        """Take backslashes for escapes from now on, if that pairs the quotes up better."""
        if self._has_escapes or "\\" not in text or '\\"' not in text:
            return
        doubled, escaped = self._quotes(text, _DOUBLED), self._quotes(text, _ESCAPED)
        # The text may simply end inside a cell, so an open one needs the likes of "5\"" as well.
        is_wrong = doubled == _Quotes.MALFORMED or re.search(rf'\\""[{self._class}\r\n]', text)
        self._has_escapes = bool(is_wrong) and escaped > doubled

    def complete(self, text: str, lines: Iterator[str]) -> tuple[str, bool]:
        """Extend whole lines to whole records, with single separators and doubled quotes.

        Also say whether the quotes pair up.
        """
        state = self._state(text)
        if state == _Quotes.OPEN:
            more = io.StringIO(newline="")
            while state == _Quotes.OPEN and more.tell() < _LONGEST_CELL:
                if not more.write(line := next(lines, "")):
                    break
                state = self._state('"\n' + line) if '"' in line else state
            text += more.getvalue()
        if self._has_escapes:
            text = re.sub(f'"{self._opening}{_ESCAPED}"', _unescape, text)
        if self.separator == ALIGNED:
            text = re.sub(
                rf'("{self._opening}{_DOUBLED}")|(?<![^\r\n]) +| +(?![^\r\n])|( ) +', r"\1\2", text
            )
        return text, state == _Quotes.CLOSED

    def is_complete(self, block: bytearray) -> bool:
        """Tell at a glance that `complete` has nothing to do for whole lines.

        Stray quotes can deceive it, so `pairs_up` must follow where a record spans lines.
        """
        if b'"' not in block:
            return True
        if self.separator == ALIGNED or self._has_escapes or (b"\\" in block and b'\\"' in block):
            return False
        is_even = np.count_nonzero(np.frombuffer(block, np.uint8) == ord('"')) % 2 == 0
        return is_even and self.pairs_up(block[block.rfind(b"\n", 0, -1) + 1 :].decode())

    def pairs_up(self, text: str) -> bool:
        """Tell whether whole lines with doubled quotes are whole records."""
        return self._quotes(text, _DOUBLED, _LOOSE.format(self._class)) == _Quotes.CLOSED

    def split(self, record: str) -> list[str]:
        """Return the cells of one record from `complete`. Python's csv limits their length."""
        separator = self.separator[0]
        if '"' not in record:
            return record.split(separator)
        cells = re.findall(
            f'{self._class}(?:"({_DOUBLED})"?)?([^{self._class}]*)', separator + record
        )
        return [quoted.replace('""', '"') + bare for quoted, bare in cells]

    def _state(self, text: str) -> _Quotes:
        if '"' not in text:
            return _Quotes.CLOSED
        self.observe(text)
        if self._has_escapes:
            return self._quotes(text, _ESCAPED)
        return self._quotes(text, _DOUBLED, _LOOSE.format(self._class))

    def _quotes(self, text: str, body: str, loose: str = "") -> _Quotes:
        cell = rf'"(?:{self._opening}{body}"(?![^{self._class}\r\n]){loose})'
        closed = re.match(f'[^"]*+(?:{cell}[^"]*+)*', text)
        if closed and (rest := text[closed.end() :]):
            return _Quotes.OPEN if re.fullmatch(f'"{body}', rest) else _Quotes.MALFORMED
        return _Quotes.CLOSED


def _unescape(cell: re.Match[str]) -> str:
    return "\\".join(part.replace('\\"', '""') for part in cell[0].split("\\\\"))
