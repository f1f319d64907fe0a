"""The samples on which the automatic solver works."""

import numpy as np

from fastgmm.data.shortlist import Picked
from fastgmm.data.source import Source
from fastgmm.data.table import Table
from fastgmm.model.families import Family

ROWS_PER_PARAMETER = 12  # with fewer, overlapping clusters are lost in a sample's noise
_FIRST_ROWS = 8192
_WHOLE = 2.5  # a source up to this many times the first sample is used whole
_GROWTH = 4
_LARGEST_BYTES = 2**25  # with 40 bytes a row for drawing it
_LARGEST_POOL = 8  # times that: it saves passes over rows that are dear to reach
_ROWS_PER_COMPONENT = 100, 250  # in the first sample, and in the largest whatever its memory


def _first_size(source: Source, k: int, least: int) -> int:
    return max(_FIRST_ROWS, _ROWS_PER_COMPONENT[0] * k, 20 * source.n_features, least)


def _affordable(source: Source) -> int:
    return _LARGEST_BYTES // (40 + source.n_features * source.dtype.itemsize)


def _largest_size(source: Source, k: int) -> int:
    return max(_affordable(source), _ROWS_PER_COMPONENT[1] * k, source.pooled_rows)


def sample_sizes(source: Source, k: int, least: int = 0) -> list[int]:
    """Return the growing sizes of the samples, which end at half of the rows or a fixed memory.

    A source too small to gain from sampling has one size, its own.
    """
    n, sizes = source.n_weighted, [_first_size(source, k, least)]
    if n <= _WHOLE * sizes[0]:
        return [n]
    largest = min(n // 2, _largest_size(source, k))
    while 2 * sizes[-1] <= largest:
        sizes.append(min(_GROWTH * sizes[-1], largest))
    return sizes


def pool_size(source: Source, family: Family, k: int, least: int = 0) -> int:
    """Return the size of one sample from which all those of a fit can be drawn."""
    telling = 2 * ROWS_PER_PARAMETER * family.n_parameters(k, source.n_features)
    wanted = min(telling, _LARGEST_POOL * _affordable(source))
    return max(int(_WHOLE * _first_size(source, k, least)), _largest_size(source, k), wanted)


def rows_to_settle(source: Source, family: Family, k: int) -> int:
    """Return how many of a stream's first rows a search needs. One component needs no search."""
    # Stepwise EM mends little of what the search gets wrong, so it is given ample rows.
    telling = 4 * ROWS_PER_PARAMETER * family.n_parameters(k, source.n_features)
    return 2 if k == 1 else max(_first_size(source, k, 0), min(telling, _affordable(source)))


def sample_with(
    source: Source, sets: list[Picked], size: int, rng: np.random.Generator, magnify: bool = False
) -> tuple[Table, Table]:
    """Return a sample that includes some sets of rows, and the last of those alone.

    They are weighted to their true share, or with ``magnify`` each like any other row.
    """
    parts = [*sets, source.draw(size, rng)]
    *own, drawn = (np.ones(len(p.rows)) if p.weights is None else p.weights for p in parts)
    own = [w * (1 / w.mean() if magnify else drawn.sum() / source.total_weight) for w in own]
    # Of a row that is in several, `unique` keeps the first mention.
    _, first = np.unique(np.concatenate([p.positions for p in parts]), return_index=True)
    rows, weights = np.concatenate([p.rows for p in parts]), np.concatenate([*own, drawn])
    return source.with_rows(rows[first], weights[first]), source.with_rows(sets[-1].rows, own[-1])
