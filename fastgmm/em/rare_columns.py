"""Fitting columns that few rows observe, which a pass of EM moves only by their observed share.

A component is its marginal in the other columns, times the regression of the rare ones on those.
Only rows that observe them bear on the regression, so it is maximised on these after each update.
"""

from contextlib import suppress
from typing import NamedTuple

import numpy as np

from fastgmm.data.coverage import rare_rows
from fastgmm.em.loop import run_em
from fastgmm.em.settings import Problem
from fastgmm.em.stopping import StoppingRule
from fastgmm.engine.engine import Engine
from fastgmm.models.mixture import Mixture, SingularCovarianceError
from fastgmm.models.regression import with_regression
from fastgmm.models.shrinkage import ROWS_FOR_A_SIZE
from fastgmm.models.statistics import Statistics
from fastgmm.models.update import Update

_TOGETHER = 0.3  # the share of their rows that the columns of one block have in common
_MOST_COPIES = 4  # of a row in the blocks, on average; the rarest columns are served first
_ITERATIONS, _NEGLIGIBLE_NATS = 30, 0.05


class Block(NamedTuple):
    """Rare columns that are observed together, and the rows that observe any of them."""

    columns: np.ndarray
    rows: Engine
    left_out: float  # the share of such rows that the block lacks
    complete: float  # the share of its rows that have all of these columns and the common ones

    def chance_gain(self, mixture: Mixture) -> float:
        """Return more than a model that is right for all rows can gain on these, in nats."""
        _, k, d = mixture.means.shape
        own = mixture.n_parameters - mixture.count_parameters(k, d - len(self.columns))
        return self.left_out * (own + 5)

    def refit(self, mixture: Mixture, update: Update) -> Mixture:
        """Return one model with the block's regression maximised on its rows."""

        def keep_the_rest(found: Mixture, statistics: Statistics, previous: Mixture) -> Mixture:
            result = with_regression(previous, found, statistics, self.columns, self.complete)
            if update.floor is not None:
                update.floor.impose(result)
            return result

        n = self.rows.source.n_rows
        rule = StoppingRule(_ITERATIONS, _NEGLIGIBLE_NATS / n, forecast=False, accelerate=False)
        # With dependent columns, rounding can break a regression. Plain EM then stands.
        with suppress(SingularCovarianceError, np.linalg.LinAlgError):
            run = run_em(
                self.rows, mixture, update._replace(shrinks=False, then=keep_the_rest), rule
            )
            if n * (run.history[-1] - run.history[0]) >= self.chance_gain(mixture):
                run.mixture.densities()
                return run.mixture
        return mixture


def _blocks(problem: Problem) -> list[Block]:
    """Return the blocks of the rare columns, with the rarest last."""
    source, coverage = problem.source, problem.coverage
    if coverage is None or not len(rare := coverage.rare_columns):
        return []
    batch = rare_rows(source, coverage)
    seen, blocks = ~np.isnan(batch.rows[:, rare]), []
    counts, room = seen.sum(axis=0), _MOST_COPIES * len(seen)
    has_common = ~np.isnan(np.delete(batch.rows, rare, axis=1)).any(axis=1)
    waiting = counts >= ROWS_FOR_A_SIZE
    for j in range(len(rare)):
        if waiting[j] and room > 0:
            shared = seen[seen[:, j]].sum(axis=0)
            members = waiting & (shared > _TOGETHER * np.maximum(counts, counts[j]))
            own = batch.take(is_own := seen[:, members].any(axis=1))
            rows = problem.rows.over(own.with_weights(own.weights / own.weights.mean()))
            left_out = max(1 - counts[j] / (coverage.shares[rare[j]] * source.n_weighted), 0)
            complete = (seen[is_own][:, members].all(axis=1) & has_common[is_own]).mean()
            blocks.append(Block(rare[members], rows, left_out, complete))
            waiting, room = waiting & ~members, room - len(own.rows)
    return blocks[::-1]


def with_rare_columns(problem: Problem, update: Update) -> Update:
    """Return the update, followed by those of the rare columns if there are any."""
    if not (blocks := _blocks(problem)):
        return update

    def refit_blocks(mixture: Mixture, statistics: Statistics, previous: Mixture) -> Mixture:
        for block in blocks:
            mixture = block.refit(mixture, update)
        return mixture

    return update._replace(then=refit_blocks)
