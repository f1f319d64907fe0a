"""Fitting columns that few rows observe, which a pass of EM moves only by their observed share.

A component is its marginal in the other columns, times the regression of the rare ones on those.
Only rows that observe them bear on the regression, so it is maximised on these after each update.
"""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from fastgmm.data.coverage import rare_columns, rare_rows
from fastgmm.data.source import Source
from fastgmm.data.table import Table
from fastgmm.fitting.em import Pace, run_em
from fastgmm.fitting.progress import Monitor
from fastgmm.fitting.scales import rounding_variances
from fastgmm.model.families import diagonals
from fastgmm.model.mixture import Mixture, Ridge, SingularCovarianceError, estimate
from fastgmm.model.rules import Rule
from fastgmm.model.statistics import Statistics

_TOGETHER = 0.3  # the share of their rows that the columns of one block have in common
_MOST_COPIES = 4  # of a row in the blocks, on average; the rarest columns are served first
_ITERATIONS, _NEGLIGIBLE_NATS = 30, 0.05
_ROWS_FOR_A_MEAN, _ROWS_FOR_A_SPREAD = 3, 8  # and for the latter, two more for each column
_LEAST_LEFT = 0.1  # of a variance, that slopes from too few rows leave unexplained
_GAPPY_ROW = 0.1  # of a complete one


class Block(NamedTuple):
    """Rare columns that are observed together, and the rows that observe any of them."""

    columns: np.ndarray
    table: Table
    rounding: np.ndarray  # of those columns
    left_out: float  # the share of such rows that the table lacks
    complete: float  # the share of its rows that have all of these columns and the common ones

    def chance_gain(self, mixture: Mixture) -> float:
        """Return more than a model that is right for all rows can gain on these, in nats."""
        _, k, d = mixture.means.shape
        own = mixture.n_parameters - mixture.family.n_parameters(k, d - len(self.columns))
        return self.left_out * (own + 5)


def find_blocks(source: Source) -> list[Block]:
    """Return the blocks of a source's rare columns, with the rarest last."""
    if not len(rare := rare_columns(source)):
        return []
    _, rows, weights = rare_rows(source)
    assert weights is not None
    assert source.coverage is not None
    seen, blocks = ~np.isnan(rows[:, rare]), []
    counts, room = seen.sum(axis=0), _MOST_COPIES * len(rows)
    has_common = ~np.isnan(np.delete(rows, rare, axis=1)).any(axis=1)
    waiting = counts >= _ROWS_FOR_A_MEAN
    for j in range(len(rare)):
        if waiting[j] and room > 0:
            shared = seen[seen[:, j]].sum(axis=0)
            members = waiting & (shared > _TOGETHER * np.maximum(counts, counts[j]))
            own = seen[:, members].any(axis=1)
            table = source.with_rows(rows[own], weights[own] / weights[own].mean())
            values = source.with_rows(rows[own][:, rare[members]], None)
            left_out = max(1 - counts[j] / (source.coverage.shares[rare[j]] * source.n_weighted), 0)
            rounding = rounding_variances(values, 1, uniform=False)
            complete = (seen[own][:, members].all(axis=1) & has_common[own]).mean()
            blocks.append(Block(rare[members], table, rounding, left_out, complete))
            waiting, room = waiting & ~members, room - table.n_rows
    return blocks[::-1]


def _slopes(covariances: np.ndarray, rare: np.ndarray, rest: np.ndarray) -> np.ndarray:
    """Return the (C, R, D - R) coefficients of the rare columns' regression on the rest."""
    others = covariances[:, rest]
    return np.linalg.solve(others[..., rest], others[..., rare]).swapaxes(1, 2)


class _Regression(Rule):
    """Updates a block's regression in one model, as far as each component has rows for."""

    def __init__(self, ridge: Ridge, block: Block) -> None:
        super().__init__(ridge)
        self._block = block

    def update(
        self, statistics: Statistics, previous: Mixture | None = None
    ) -> tuple[Mixture, np.ndarray]:
        assert previous is not None
        found, result = estimate(statistics, self.ridge, previous), previous.copy()
        family, rare, d = result.family, self._block.columns, result.means.shape[2]
        means, covariances, masses = result.means[0], result.covariances[0], statistics.masses[0]
        targets, measured = found.means[0][:, rare], found.covariances[0]
        has_spread = masses >= _ROWS_FOR_A_SPREAD + 2 * (1 if family.diagonal else len(rare))
        if not family.diagonal:
            rest = np.setdiff1d(np.arange(d), rare)
            slopes = _slopes(covariances, rare, rest)
            # Slopes can fit a few complete rows exactly, unless far more rows hold them back.
            has_slopes = (
                masses * max(self._block.complete, _GAPPY_ROW) >= _ROWS_FOR_A_SPREAD + 2 * d
            )
            slopes[has_slopes] = _slopes(measured[has_slopes], rare, rest)
            targets += (slopes @ (means - found.means[0])[:, rest, None])[..., 0]
            residuals = np.zeros((len(slopes), len(rare), d))
            residuals[..., rare], residuals[..., rest] = np.eye(len(rare)), -slopes
            spreads = residuals @ measured @ residuals.swapaxes(1, 2)
            # Slopes that too few rows support must not be followed into a collapse.
            is_modest = diagonals(spreads) > _LEAST_LEFT * diagonals(measured)[:, rare]
            chosen = has_slopes | (has_spread & is_modest.all(axis=1))
            self._set_regressions(covariances, chosen, slopes[chosen], spreads[chosen], rest)
        elif not family.isotropic:  # whose variance the other columns settle
            variances = np.maximum(measured[has_spread][:, rare, 0], self._block.rounding)
            diagonals(covariances)[np.ix_(has_spread, rare)] = variances
        has_mean = statistics.counts[0] >= _ROWS_FOR_A_MEAN
        means[np.ix_(has_mean, rare)] = targets[has_mean]
        return result, statistics.log_likelihood

    def _set_regressions(
        self,
        covariances: np.ndarray,
        chosen: np.ndarray,
        slopes: np.ndarray,
        spread: np.ndarray,
        rest: np.ndarray,
    ) -> None:
        """Give some matrices these slopes and this spread about them, and keep their marginals."""
        rare = self._block.columns
        lacking = np.maximum(self._block.rounding - diagonals(spread), 0)
        spread += lacking[..., None] * np.eye(len(rare))
        cross = slopes @ covariances[np.ix_(chosen, rest, rest)]
        spread += cross @ slopes.swapaxes(1, 2)
        covariances[np.ix_(chosen, rare, rare)] = (spread + spread.swapaxes(1, 2)) / 2
        covariances[np.ix_(chosen, rare, rest)] = cross
        covariances[np.ix_(chosen, rest, rare)] = cross.swapaxes(1, 2)


class WithRareColumns(Rule):
    """Follows each update of one model with those of its blocks, under the ``settled`` ridge."""

    def __init__(self, ridge: Ridge, settled: Ridge, blocks: list[Block]) -> None:
        super().__init__(ridge)
        self._settled, self._blocks = settled, blocks

    def update(
        self, statistics: Statistics, previous: Mixture | None = None
    ) -> tuple[Mixture, np.ndarray]:
        """Return the next model, and the total that EM raises."""
        mixture, likelihood = super().update(statistics, previous)
        for block in self._blocks:
            rule, n = _Regression(self._settled, block), block.table.n_rows
            pace = Pace(_ITERATIONS, _NEGLIGIBLE_NATS / n, forecast=False, accelerate=False)
            # With dependent columns, rounding can break a regression. Plain EM then stands.
            with suppress(SingularCovarianceError, np.linalg.LinAlgError):
                run = run_em(block.table, mixture, rule, pace, Monitor())
                if n * (run.history[-1] - run.history[0]) >= block.chance_gain(mixture):
                    run.mixture.densities()
                    mixture = run.mixture
        return mixture, likelihood
