"""The column profile: how finely each column is measured, and where its values pile up.

It is taken from distinct values, on a sample that no seed changes, and sets the floor.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from fastgmm.data.source import Source
from fastgmm.data.table import Table

_MOST_ROWS, _LEAST_ROWS, _MOST_VALUES = 2**14, 2**10, 2**18  # in the sample
_TELLING_CELLS = 16  # a sample with fewer that differ from its commonest may have missed values
_ROWS_FOR_A_STEP = 20  # in fewer, a wide gap may be between clusters, so it counts for less
_ROUNDING_ERROR = 1e-11  # of a column's range: values that are closer are one value
_CONTINUOUS = 3e-11  # of a column's variance: far above rounding error, and below any real spread
_CONSTANT = 1e-6
_RUN = 8  # gaps between distinct values: so many small ones in a row are no chance
_POINT_MASS = 8  # times as common as the values beside it


class Profile(NamedTuple):
    """What is known of the D columns of each of G tables."""

    floors: np.ndarray  # (G, D): the least variance that the values can show
    values: np.ndarray  # (G, D, M): the distinct ones, in order
    gaps: np.ndarray  # (G, D, M): from each to the next, as it is among all rows
    lengths: np.ndarray  # (G, D): how many of those M there are
    widest: np.ndarray  # (G, D): the largest gap
    point_masses: np.ndarray  # (G, D): the commonest point mass, or NaN

    @classmethod
    def of_floors(cls, floors: np.ndarray) -> "Profile":
        """Return the profile of rows that are gone, and of which only (G, D) floors are known."""
        nothing, zeros = np.empty((*floors.shape, 0)), np.zeros(floors.shape)
        return cls(floors, nothing, nothing, zeros.astype(np.intp), zeros, zeros + np.nan)


def _at(ordered: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    return ordered[np.arange(len(ordered)), np.maximum(ranks, 0)]


def _distinct(cells: np.ndarray, weights: np.ndarray | None) -> tuple[np.ndarray, ...]:
    """Return the distinct values in each row of ``cells``, the weight of each, and their number."""
    if weights is None:
        cells, weights = np.sort(cells, axis=1), None
    else:
        order = cells.argsort(axis=1)
        cells, weights = (np.take_along_axis(a, order, axis=1) for a in (cells, weights))
    is_first = cells == cells  # NaN is last
    seen = np.count_nonzero(is_first, axis=1)
    reach = _at(cells, seen - 1 - seen // 10) - _at(cells, seen // 10)
    # The range of few values may be all outlier, so the tolerance is bounded by their digits too.
    tolerance = _ROUNDING_ERROR * np.minimum(reach[:, None], 1e3 * np.abs(cells[:, 1:]))
    is_new = np.diff(cells, axis=1) > tolerance
    if weights is None and is_new.all():
        return cells, np.ones(cells.shape), seen
    is_seen = is_first.copy()
    is_first[:, 1:] &= is_new
    lengths = np.count_nonzero(is_first, axis=1)
    shape = len(cells), max(lengths.max(), 1)
    places = is_first.cumsum(axis=1) + (shape[1] * np.arange(len(cells)) - 1)[:, None]
    values = np.full(shape, np.nan)
    values.flat[places[is_first]] = cells[is_first]
    counts = np.bincount(
        places[is_seen], None if weights is None else weights[is_seen], values.size
    )
    return values, counts.reshape(shape), lengths


def _point_masses(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    if counts.max() < _POINT_MASS:
        return np.full(len(values), np.nan)
    padded = np.ones((len(counts), counts.shape[1] + 4))
    padded[:, 2:-2] = np.maximum(counts, 1)
    beside = np.max([padded[:, :-4], padded[:, 1:-3], padded[:, 3:-1], padded[:, 4:]], axis=0)
    excess = counts * (counts >= _POINT_MASS * beside)
    return np.where(excess.any(axis=1), _at(values, excess.argmax(axis=1)), np.nan)


def profile_cells(
    cells: np.ndarray, weights: np.ndarray | None, shares: np.ndarray | float = 1.0
) -> Profile:
    """Profile (G, D, N) cells, in which NaN is no value.

    ``weights`` counts the rows that each stands for, and broadcasts to that shape. ``shares`` is
    the part of each column's rows that the cells are.
    """
    n_tables, d, n = cells.shape
    if weights is not None:
        weights = np.broadcast_to(weights, cells.shape).reshape(-1, n)
    with np.errstate(over="ignore", invalid="ignore"):  # the first pass will name such values
        values, counts, lengths = _distinct(cells.reshape(-1, n), weights)
        gaps = np.full(values.shape, np.inf)
        np.fmin(np.diff(values, axis=1), np.inf, out=gaps[:, :-1])
        n_rows, ordered = counts.sum(axis=1), np.sort(gaps, axis=1)
        trust = np.minimum(n_rows / _ROWS_FOR_A_STEP, 1)
        # For normal values this is about the standard deviation, but it ignores gaps between
        # clusters. The tightest run of values bounds the floor too.
        spread = _at(ordered, (lengths - 2) // 2) * lengths / 2.5
        tightest = np.fmin.reduce(values[:, _RUN:] - values[:, :-_RUN], 1, initial=np.inf)
        floors = np.minimum(_CONTINUOUS * np.square(spread), np.square(tightest))
        half_steps = np.where(2 * lengths <= n_rows, trust * ordered[:, 0] / 2, 0)
        floors = np.maximum(floors, np.square(half_steps)).reshape(n_tables, d)

        varies = (lengths > 1).reshape(n_tables, d)
        if not varies.all():  # a spherical component must not feel a constant column's floor
            largest = (
                np.square(spread).reshape(n_tables, d).max(1, where=varies, initial=0)[:, None]
            )
            floors = np.where(
                varies,
                floors,
                np.where(largest > 0, np.minimum(1e-4 * largest, _CONSTANT), _CONSTANT),
            )
        widest = trust * np.where(lengths > 1, _at(ordered, lengths - 2), 0)
        gaps *= trust[:, None]
        if np.any(shares < 1):  # more rows would fill in the gaps between values that are not tied
            is_tied = counts > 1
            is_tied[:, :-1] |= counts[:, 1:] > 1
            gaps *= np.where(is_tied, 1.0, np.reshape(shares, (-1, 1)))
    parts = values, gaps, lengths, widest, _point_masses(values, counts)
    shaped = (np.ascontiguousarray(part).reshape(n_tables, d, *part.shape[1:]) for part in parts)
    return Profile(floors.clip(1e-300, 1e300), *shaped)


class _Uncommon:
    """Of some columns, a bounded set of the distinct values that differ from the commonest."""

    def __init__(self, values: list[np.ndarray]) -> None:
        # Those with the least hashes are kept, which depends on neither order nor chunks.
        hashes = (own.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15) for own in values)
        self.values = [v[h.argsort()[:_LEAST_ROWS]] for v, h in zip(values, hashes, strict=True)]

    def merge(self, other: "_Uncommon") -> "_Uncommon":
        return _Uncommon(list(map(np.union1d, self.values, other.values)))


def _uncommon(columns: np.ndarray, commonest: np.ndarray, table: Table) -> _Uncommon:
    found = _Uncommon([np.empty(0)] * len(columns))
    for start, stop in table.chunks():
        cells = table.read(start, stop, table.dtype)[:, columns]
        differs = (cells != commonest) & np.isfinite(cells)
        if table.weights is not None:
            differs &= table.row_weights(start, stop)[:, None] > 0
        if differs.any():
            pairs = zip(cells.T, differs.T, strict=True)
            found = found.merge(_Uncommon([np.unique(c[own]).astype(float) for c, own in pairs]))
    return found


def profile(source: Source) -> Profile:
    """Profile a source. A column that is nearly constant in the sample costs a pass."""
    size = min(max(_MOST_VALUES // source.n_features, _LEAST_ROWS), _MOST_ROWS)
    batch = source.draw(size, np.random.default_rng(0))
    cells, weights = np.ascontiguousarray(batch.rows.T, float), batch.weights
    if source.n_weighted <= size:
        counts = weights / source.row_weight if source.total_weight != len(weights) else None
        return profile_cells(cells[None], counts)

    shares = np.full(len(cells), size / source.n_weighted)
    seen = np.count_nonzero(cells == cells, axis=1)
    commonest = _at(
        np.sort(cells[:, :: math.ceil(size / 64)], axis=1), np.minimum(seen * 32 // size, 31)
    )
    differing = seen - np.count_nonzero(cells == commonest[:, None], axis=1)
    if len(columns := np.flatnonzero(differing < _TELLING_CELLS)):
        found = source.reduce(partial(_uncommon, columns, commonest[columns]))
        more = np.full((len(cells), max(map(len, found.values))), np.nan)
        for column, values in zip(columns, found.values, strict=True):
            more[column, : len(values)] = values
        cells, shares[columns] = np.concatenate([cells, more], axis=1), 1.0
    return profile_cells(cells[None], None, shares)
