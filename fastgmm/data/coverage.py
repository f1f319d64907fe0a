"""How well each column is observed, where values may be missing."""

import math
from functools import partial

import numpy as np

from fastgmm.data.shortlist import Picked, Shortlist, random_keys
from fastgmm.data.source import Coverage, Source, combine_all
from fastgmm.data.table import Table
from fastgmm.model.families import DIAG
from fastgmm.model.statistics import Statistics

_SAMPLE_ROWS = 2**14
_RARE_ROWS, _RARE_VALUES = 2**16, 2**21  # at most, in the sample of rows that observe rare columns
AMPLE_SHARE = 0.05  # a sample that shows a column this often tells enough about it


def _measure_chunk(table: Table, start: int, stop: int) -> Statistics:
    rows, weights = table.read(start, stop, table.dtype).astype(float), np.ones(stop - start)
    if table.weights is not None:
        weights = table.weights.take(slice(start, stop))
    seen = (rows == rows) * weights[:, None]
    counts = seen.sum(axis=0)
    firsts = np.nan_to_num(rows[seen.argmax(axis=0), np.arange(rows.shape[1])])
    gaps = np.where(seen > 0, rows - firsts, 0)
    steps = (seen * gaps).sum(axis=0) / np.maximum(counts, 1e-300)
    found = Statistics.of_nothing(DIAG, (firsts + steps)[:, None, None])
    found.counts[:, 0], found.scatters[:, 0, 0, 0] = counts, (seen * np.square(gaps - steps)).sum(0)
    return found


def _measure(table: Table) -> tuple[Statistics, float]:
    with np.errstate(over="ignore", invalid="ignore"):  # the first pass will name such values
        columns = combine_all(_measure_chunk(table, *bounds) for bounds in table.chunks())
    return columns, table.total_weight


def measure_coverage(source: Source) -> Coverage:
    """Return the coverage of a sample, or of all rows if some column is rare."""
    rough = Coverage(*_measure(source.sample(_SAMPLE_ROWS, np.random.default_rng(0))))
    is_enough = source.n_weighted <= _SAMPLE_ROWS or rough.shares.min() > AMPLE_SHARE
    return rough if is_enough else Coverage(*source.reduce(_measure))


def require_observed(source: Source) -> None:
    """Set the `coverage` of rows that are to be fitted, and refuse a column with no value."""
    if source.marginalize:
        coverage = measure_coverage(source)
        if empty := np.flatnonzero(coverage.shares == 0).tolist():
            names = [source.names[j] if source.names else j for j in empty]
            raise ValueError(
                f"X has no observed value in column(s) {names}. A fit, and the first call of "
                "partial_fit, need at least one in each."
            )
        source.coverage = coverage if coverage.shares.min() < 1 - 1e-9 else None


def rare_columns(source: Source) -> np.ndarray:
    """Return the columns that few rows observe, with the rarest first."""
    shares = np.empty(0) if source.coverage is None else source.coverage.shares
    return np.argsort(shares, kind="stable")[: np.count_nonzero(shares < AMPLE_SHARE)]


def _shortlist_by_appeal(appeal: np.ndarray, size: int, table: Table) -> Shortlist:
    shortlist = Shortlist(size, math.inf)
    for start, stop in table.chunks():
        odds = np.where(np.isnan(table.read(start, stop, table.dtype)), 0, appeal).sum(axis=1)
        if table.weights is not None:
            odds *= table.weights.take(slice(start, stop))
        with np.errstate(divide="ignore", over="ignore"):
            keys = random_keys(0, table.first_row + start, stop - start) / odds
        if len(found := shortlist.contenders(keys)):
            shortlist.add(keys[found], table.pick(start + found))
    return shortlist


def rare_rows(source: Source) -> Picked:
    """Return the rows that observe `rare_columns`, or a priority sample that serves each alike."""
    if source.rare_rows is None:
        assert source.coverage is not None
        rare, appeal = rare_columns(source), np.zeros(source.n_features)
        appeal[rare] = 1 / source.coverage.shares[rare]
        size = min(_RARE_ROWS, _RARE_VALUES // source.n_features + 1)
        shortlist = source.reduce(partial(_shortlist_by_appeal, appeal, size))
        positions, rows, weights = shortlist.picked()
        odds = np.where(np.isnan(rows), 0, appeal).sum(axis=1)
        source.rare_rows = Picked(
            positions, rows, np.maximum(weights, 1 / (odds * shortlist.limit))
        )
    return source.rare_rows
