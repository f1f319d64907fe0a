"""The samples on which the automatic solver works."""

import numpy as np

from fastgmm.data.table import Table

_FIRST_ROWS = 8192
_GROWTH = 4
_LARGEST_BYTES = 2**25  # with 40 bytes a row for drawing it
_ROWS_PER_COMPONENT = 100, 250  # in the first sample, and in the largest whatever its memory


def sample_sizes(table: Table, k: int, least: int = 0) -> list[int]:
    """Return the growing sizes of the samples, which end at half of the rows or a fixed memory.

    A table too small to gain from sampling has one size, its own.
    """
    n, d = table.n_weighted, table.n_features
    sizes = [max(_FIRST_ROWS, _ROWS_PER_COMPONENT[0] * k, 20 * d, least)]
    if n <= 2.5 * sizes[0]:
        return [n]
    affordable = _LARGEST_BYTES // (40 + d * table.dtype.itemsize)
    largest = min(n // 2, max(affordable, _ROWS_PER_COMPONENT[1] * k))
    while 2 * sizes[-1] <= largest:
        sizes.append(min(_GROWTH * sizes[-1], largest))
    return sizes


def sample_with(
    table: Table, rows: np.ndarray, size: int, rng: np.random.Generator
) -> tuple[Table, Table]:
    """Return a sample that includes ``rows``, weighted to their true share, and those alone."""
    drawn, weights = table.draw(size, rng)
    weights = np.ones(len(drawn)) if weights is None else weights
    own_weights = np.ones(len(rows)) if table.weights is None else table.weights.take(rows)
    own_weights = own_weights * (weights.sum() / table.total_weight)
    # Of a row that is in both, `unique` keeps the first mention.
    positions, first = np.unique(np.concatenate([rows, drawn]), return_index=True)
    matrix, weights = table.take(positions), np.concatenate([own_weights, weights])[first]
    included = first < len(rows)
    return table.with_rows(matrix, weights), table.with_rows(matrix[included], weights[included])
