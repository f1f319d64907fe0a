"""A hash of a source's rows, by which a checkpoint knows its data."""

import numpy as np

from fastgmm.data.source import Source
from fastgmm.data.table import Table


def _digest(table: Table) -> int:
    multipliers = np.random.PCG64(0).random_raw(table.n_features + 1) | np.uint64(1)

    def scramble(words: np.ndarray, odd: np.ndarray) -> np.ndarray:
        words = (words ^ words >> np.uint64(32)) * odd
        return words ^ words >> np.uint64(29)

    total = 0
    for start, stop in table.chunks():
        values = np.empty((stop - start, table.n_features + 1))
        values[:, 1:] = table.read(start, stop, table.dtype)
        values[:, 0] = table.row_weights(start, stop)
        values[np.isnan(values)] = np.nan  # it has many bit patterns
        rows = scramble(values.view(np.uint64), multipliers).sum(axis=1)
        total += int(scramble(rows, multipliers[0])[values[:, 0] > 0].sum())
    return total


def digest(source: Source) -> int:
    """Return a hash of the weighted rows that depends on neither their order nor their chunks."""
    return source.reduce(_digest) % 2**64
