"""The samples on which the search works."""

import math
from collections.abc import Sequence

import numpy as np

from fastgmm.data.batch import Batch
from fastgmm.data.groups import Groups
from fastgmm.data.source import Source
from fastgmm.em.settings import Problem
from fastgmm.models.mixture import Family, Mixture
from fastgmm.search import constants as c
from fastgmm.search import starts


def _first_size(source: Source, k: int, least: int = 0) -> int:
    return max(c.FIRST_ROWS, c.ROWS_PER_COMPONENT[0] * k, 20 * source.n_features, least)


def _affordable(source: Source) -> int:
    return c.LARGEST_BYTES // (40 + source.n_features * source.dtype.itemsize)


def _largest_size(source: Source, k: int) -> int:
    return max(_affordable(source), c.ROWS_PER_COMPONENT[1] * k, source.pooled_rows)


def sample_sizes(source: Source, k: int, wanted: int = 0) -> list[int]:
    """Return the growing sizes of the samples, which end at half of the rows or a fixed memory.

    The first has the ``wanted`` rows as far as that memory allows. A source too small to gain from
    sampling has one size, its own.
    """
    n, sizes = source.n_weighted, [_first_size(source, k, min(wanted, _affordable(source)))]
    if n <= c.USED_WHOLE * sizes[0]:
        return [n]
    largest = min(n // 2, _largest_size(source, k))
    while 2 * sizes[-1] <= largest:
        sizes.append(min(c.GROWTH * sizes[-1], largest))
    return sizes


def pool_size(source: Source, family: Family, k: int) -> int:
    """Return the size of one sample from which all those of a fit can be drawn."""
    telling = 2 * c.ROWS_PER_PARAMETER * family.count_parameters(k, source.n_features)
    wanted = min(telling, c.LARGEST_POOL * _affordable(source))
    return max(int(c.USED_WHOLE * _first_size(source, k)), _largest_size(source, k), wanted)


def draw_with(
    source: Source, strata: Sequence[Batch], size: int, rng: np.random.Generator
) -> Batch:
    """Draw a sample that includes all of some rows, which are weighted down to their true share."""
    drawn = source.draw(size, rng)
    if not strata:
        return drawn
    share = drawn.weights.sum() / source.total_weight
    both = Batch.concatenate([*(own.with_weights(share * own.weights) for own in strata), drawn])
    return both.take(np.unique(both.positions, return_index=True)[1])  # each row's first mention


def outlier_margin(n_rows: float, d: int) -> float:
    """Return how far below the mean log-density no row of so many normal ones would lie."""
    rarity = math.log(n_rows) + 5
    return rarity + math.sqrt(d * rarity)


class Sample:
    """The rows on which models are fitted, and those on which they are compared."""

    def __init__(
        self, problem: Problem, size: int, rng: np.random.Generator, strata: tuple[Batch, ...] = ()
    ) -> None:
        self.odds: np.ndarray | None
        source, self.size, self.strata = problem.source, size, strata
        self.is_whole = isinstance(source, Groups) or size >= source.n_weighted
        if isinstance(source, Groups):
            self.rows = self.test = problem.rows
            self.points, self.odds = source.stacked(int(source.sizes.min()))
        else:
            self.rows = self.test = problem.rows.over(draw_with(source, strata, size, rng))
            self.points, self.odds = starts.candidates(self.rows.table, problem.coverage)
        # A proposal can win on a small sample by fitting its noise, but not on other rows.
        if not self.is_whole and size <= c.TESTED_ROWS:
            batch = draw_with(source, strata, 2 * size, rng)
            known = np.concatenate([np.empty(0, np.intp), *(each.positions for each in strata)])
            self.test, self._weights, self._is_new = (
                problem.rows.over(batch),
                batch.weights,
                ~np.isin(batch.positions, known),
            )
            self._limit: float | None = None
        n_tables, n, d = self.points.shape
        side_by_side = self.points.swapaxes(0, 1).reshape(n, -1)
        variances = starts.robust_variances(starts.quantiles(side_by_side)).reshape(n_tables, d)
        # No unit is below a column's step, or k-means would cut along every flag.
        self.variances = np.maximum(variances, 4 * problem.floor.variances)
        self.n_rows = np.atleast_1d(self.rows.source.model_weights / self.rows.source.row_weight)

    def held_out_score(self, mixture: Mixture) -> np.ndarray:
        """Return one model's mean log-density of the test rows.

        An outlier that the sample lacks would decide it, so such rows count only down to a limit.
        """
        values = self.test.per_row("log_densities", mixture.densities()).astype(float)
        if self._limit is None:
            self._limit = np.quantile(values, 0.05) - outlier_margin(
                len(values), mixture.means.shape[2]
            )
        np.maximum(values, self._limit, out=values, where=self._is_new)
        return np.average(values, weights=self._weights, keepdims=True)
