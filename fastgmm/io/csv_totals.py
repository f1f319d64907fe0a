"""Recognises a last row that adds up the rows above it."""

import re
from collections.abc import Iterable

import numpy as np

from fastgmm.io.cells import PADDING
from fastgmm.io.csv_dialect import Dialect

_LABEL = re.compile(r"(grand )?totals?:?|sum(me)?:?|gesamt:?", re.IGNORECASE)
_LEAST_ROWS, _NEAR_ROWS = 5, 100


def is_total(
    text: bytearray,
    dialect: Dialect,
    last_block: np.ndarray,
    n_rows: int,
    blocks: Iterable[np.ndarray],
) -> bool:
    """Judge the last row of the last block's text and numbers. Reading all ``blocks`` is dear."""
    text = text.rstrip(b' \t"\r\n' + dialect.separator.encode())
    line = text[max(text.rfind(b"\n"), text.rfind(b"\r")) + 1 :].decode()
    is_labelled = any(_LABEL.fullmatch(cell.strip(PADDING)) for cell in dialect.split(line))
    last = last_block[-1]
    telling = np.isfinite(last) & (last != 0)
    if n_rows <= 2 or not (is_labelled or _stands_out(last_block, telling, n_rows)):
        return False
    with np.errstate(all="ignore"):
        sums = sum(np.nansum(block, axis=0) for block in blocks) - last
        adds_up = np.isclose(last, sums, rtol=2e-3, atol=0)[telling]
    return bool(adds_up.any() if is_labelled else adds_up.all())


def _stands_out(block: np.ndarray, telling: np.ndarray, n_rows: int) -> bool:
    """Tell whether a row with no label is so large that a match with the sums is no chance."""
    if n_rows <= _LEAST_ROWS or telling.sum() < 2:
        return False
    near = np.fmax.reduce(np.abs(block[-_NEAR_ROWS:-1, telling]), axis=0, initial=0)
    return bool(2 * np.count_nonzero(np.abs(block[-1, telling]) / 1.5 > near) >= len(near))
