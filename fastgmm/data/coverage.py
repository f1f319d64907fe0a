"""How well each column is observed, where values may be missing."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from fastgmm.data.batch import Batch
from fastgmm.data.shortlist import Shortlist, random_keys
from fastgmm.data.source import Source, combine_all
from fastgmm.data.table import Table

_SAMPLE_ROWS = 2**14
_RARE_ROWS, _RARE_VALUES = 2**16, 2**21  # at most, in the sample of rows that observe rare columns
AMPLE_SHARE = 0.05  # a sample that shows a column this often tells enough about it


class Coverage(NamedTuple):
    """The moments of each column's observed values, (D,)."""

    counts: np.ndarray
    means: np.ndarray
    scatters: np.ndarray
    total_weight: float

    def merge(self, other: "Coverage") -> "Coverage":
        """Return the coverage of both sets of rows."""
        counts, gap = self.counts + other.counts, other.means - self.means
        share = other.counts / np.maximum(counts, 1e-300)
        means = np.where(self.counts > 0, self.means + share * gap, other.means)
        scatters = self.scatters + other.scatters + self.counts * share * gap * gap
        return Coverage(counts, means, scatters, self.total_weight + other.total_weight)

    @property
    def shares(self) -> np.ndarray:
        """The share of the weight in which each has a value."""
        return self.counts / self.total_weight

    @property
    def variances(self) -> np.ndarray:
        """The variance of those values, which is exactly zero if they are all the same."""
        return self.scatters / self.counts

    @property
    def rare_columns(self) -> np.ndarray:
        """The columns that few rows observe, with the rarest first."""
        return np.argsort(self.shares, kind="stable")[: np.count_nonzero(self.shares < AMPLE_SHARE)]


def _measure_batch(rows: np.ndarray, weights: np.ndarray) -> Coverage:
    rows, seen = rows.astype(float), (rows == rows) * weights[:, None]
    counts = seen.sum(axis=0)
    firsts = np.nan_to_num(rows[seen.argmax(axis=0), np.arange(rows.shape[1])])
    with np.errstate(over="ignore", invalid="ignore"):  # the first pass will name such values
        gaps = np.where(seen > 0, rows - firsts, 0)
        steps = (seen * gaps).sum(axis=0) / np.maximum(counts, 1e-300)
        scatters = (seen * np.square(gaps - steps)).sum(axis=0)
    return Coverage(counts, firsts + steps, scatters, float(weights.sum()))


def _measure(table: Table) -> Coverage:
    chunks = (
        _measure_batch(table.read(start, stop, table.dtype), table.row_weights(start, stop))
        for start, stop in table.chunks()
    )
    with np.errstate(over="ignore", invalid="ignore"):
        return combine_all(chunks)


def measure_coverage(source: Source) -> Coverage:
    """Return the coverage of a sample, or of all rows if some column is rare."""
    sample = source.draw(_SAMPLE_ROWS, np.random.default_rng(0))
    rough = _measure_batch(sample.rows, sample.weights)
    is_enough = source.n_weighted <= _SAMPLE_ROWS or rough.shares.min() > AMPLE_SHARE
    return rough if is_enough else source.reduce(_measure)


def coverage_for_fitting(source: Source) -> Coverage | None:
    """Return the coverage if any value is missing, and refuse a column with no value at all."""
    if not source.marginalize:
        return None
    coverage = measure_coverage(source)
    if empty := np.flatnonzero(coverage.shares == 0).tolist():
        names = [source.names[j] if source.names else j for j in empty]
        raise ValueError(
            f"X has no observed value in column(s) {names}. A fit, and the first call of "
            "partial_fit, need at least one in each."
        )
    return coverage if coverage.shares.min() < 1 - 1e-9 else None


def _shortlist_by_appeal(appeal: np.ndarray, size: int, table: Table) -> Shortlist:
    shortlist = Shortlist(size, math.inf)
    for start, stop in table.chunks():
        odds = np.where(np.isnan(table.read(start, stop, table.dtype)), 0, appeal).sum(axis=1)
        odds *= table.row_weights(start, stop)
        with np.errstate(divide="ignore", over="ignore"):
            keys = random_keys(0, table.first_row + start, stop - start) / odds
        if len(found := shortlist.contenders(keys)):
            shortlist.add(keys[found], table.pick(start + found))
    return shortlist


def rare_rows(source: Source, coverage: Coverage) -> Batch:
    """Return the rows that observe rare columns, or a priority sample that serves each alike."""
    rare, appeal = coverage.rare_columns, np.zeros(source.n_features)
    appeal[rare] = 1 / coverage.shares[rare]
    size = min(_RARE_ROWS, _RARE_VALUES // source.n_features + 1)
    shortlist = source.reduce(partial(_shortlist_by_appeal, appeal, size))
    batch = shortlist.batch()
    odds = np.where(np.isnan(batch.rows), 0, appeal).sum(axis=1)
    return batch.with_weights(np.maximum(batch.weights, 1 / (odds * shortlist.limit)))
