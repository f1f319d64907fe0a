"""A search's state: the best model so far, the sample it won on, and how rivals are judged."""

import math

import numpy as np

from fastgmm.data.source import Source
from fastgmm.data.table import Table
from fastgmm.fitting import moves, starts
from fastgmm.fitting.degeneracy import AMPLE_ROWS, Referee
from fastgmm.fitting.em import Pace, Run, run_em
from fastgmm.fitting.progress import Monitor
from fastgmm.fitting.samples import ROWS_PER_PARAMETER
from fastgmm.fitting.scales import (
    Scales,
    constant_columns,
    no_finer_than_rounding,
    overall_spread,
    per_iteration,
    within_components,
)
from fastgmm.fitting.settings import Settings
from fastgmm.model.families import DIAG, FULL, Family, diagonals
from fastgmm.model.mixture import Mixture
from fastgmm.model.rules import Rule
from fastgmm.model.statistics import Statistics

RACE_ITERATIONS, BREATH_ITERATIONS, _LEADER_ITERATIONS = 12, 8, 30
_MOST_INFLATION = 10  # of a variance within components, over that of the bulk of the rows


class Contest:
    """Runs EM from the models that it is offered, and keeps the best."""

    sample: Table
    best: Run
    score: float  # its mean log-likelihood, less the referee's penalty
    scales: Scales

    def __init__(self, source: Source, settings: Settings, monitor: Monitor) -> None:
        self._source, self.settings, self._monitor = source, settings, monitor
        self._k, self._d = settings.n_components, source.n_features
        self.may_stand_in = True  # whether simpler matrices may replace full ones on small samples
        self._apt = DIAG  # the family that does; any other means that columns are correlated

    def compete(self, candidates: Mixture, max_iter: int = RACE_ITERATIONS) -> np.ndarray:
        """Run EM from the candidates, keep one that beats the best, and return early scores."""
        pace = Pace(max_iter, self._negligible, target=self.score)
        run = self._run(candidates, pace)
        scores = self._judge(run)
        if not run.converged:  # the leaders go on, since some are slow starters
            leaders = run.mixture.select(np.argsort(-scores)[: (len(scores) + 2) // 3])
            self._judge(self._run(leaders, pace._replace(max_iter=_LEADER_ITERATIONS)))
        return scores

    def offer_larger(self, larger: Mixture) -> bool:
        """Merge fitted models down to K components, and say whether one became the best."""
        before = self.best
        self.compete(
            moves.merge(larger, self._k, self.scales.variances, self.sample), BREATH_ITERATIONS
        )
        return self.best is not before

    def move_to(self, sample: Table) -> None:
        """Refine the best model on other rows."""
        start = self.handover()
        self._use(sample)
        if (n := len(self._constant)) and len(constant_columns(sample, self._constant)) < n:
            self._survey()  # a rare flag has shown up, whose scale was a guess
            self._partition(start.means)
        self.compete(start, _LEADER_ITERATIONS)

    def handover(self) -> Mixture:
        """Return the best model as a start on other rows, without its chance collapses."""
        return self.best.mixture if self._is_whole else self._reopened(self.best)

    @property
    def rounding(self) -> np.ndarray:
        """The variance that rounding took from each column."""
        return self._referee.rounding

    def collapses(self, statistics: Statistics) -> np.ndarray:
        """Say which of the (B, C) covariances have collapsed by chance."""
        return self._referee.judge(statistics, self.scales)[1]

    def _use(self, sample: Table) -> None:
        """Go on with other rows, on which earlier scores mean nothing."""
        sample.coarse_share = 0.4  # a few collapsed candidates need no float64
        self.sample, self.score = sample, -math.inf
        self._is_whole = sample.n_rows >= self._source.n_weighted
        family = self.settings.family
        # Full matrices would memorise a small sample. Once reached, they are kept.
        self.may_stand_in &= family is FULL and self._is_too_small_for(FULL)
        self._family = self._apt if self.may_stand_in else family
        # On a sample, gains far below its own overfit (half a nat a parameter) are noise.
        nats = 0.005 if self._is_whole else 0.1
        self._negligible = nats * self._family.n_parameters(self._k, self._d) / sample.n_rows

    def _survey(self) -> None:
        """Find which of the sample's columns are rounded or constant, and their units."""
        sample, family = self.sample, self._family
        self._referee, self._constant = Referee(sample, family, self._k), constant_columns(sample)
        spread = overall_spread(sample, family.isotropic)
        self._spread = no_finer_than_rounding(spread, self.rounding)

    def _partition(self, means: np.ndarray) -> Statistics:
        """Share out the sample among each set of means, and take the scales from the first."""
        statistics = starts.partition(self.sample, self._family, means, self._spread)
        scales = within_components(statistics.select(slice(1)), self.sample.dtype, self.sample)
        # Wild cells that k-means left inside a cluster inflate those, but not the spread.
        scales = scales.at_most(_MOST_INFLATION * np.square(self._spread))
        # With rounding error as the floor, EM is not drawn to the values of a rounded column.
        self.scales = scales.at_least(self.rounding)
        return statistics

    def _is_too_small_for(self, family: Family) -> bool:
        needed = ROWS_PER_PARAMETER * family.n_parameters(self._k, self._d)
        return not self._is_whole and self.sample.n_rows < needed

    def _inhale(self, larger: Mixture) -> Mixture:
        # Only one of the new components may have anything to find, and it starts slowly.
        return self._reopened(
            self._run(larger, Pace(BREATH_ITERATIONS, self._negligible / self._k))
        )

    def _reopened(self, run: Run) -> Mixture:
        """Return a run's models, with the thin components that have few rows made typical."""
        mixture, statistics = run.mixture, run.statistics
        if statistics.counts.min() >= AMPLE_ROWS * statistics.row_weight:
            return mixture
        chosen = self.collapses(statistics)[..., None, None]
        # A column stays as wide as it was, or a component would let go of its wild cells.
        variances = np.maximum(diagonals(mixture.covariances), self.scales.variances)
        typical = mixture.family.from_variances(variances)
        return mixture._replace(covariances=np.where(chosen, typical, mixture.covariances))

    def _run(self, start: Mixture, pace: Pace, family: Family | None = None) -> Run:
        ridge = per_iteration(
            self.scales.at_least(self.settings.reg_covar or 0.0).ridge, self.sample
        )
        start = start.relax(family or self._family)
        return run_em(self.sample, start, Rule(ridge), pace, self._monitor)

    def _judge(self, run: Run) -> np.ndarray:
        """Score a run's models, and keep the winner if it clearly beats the best."""
        scores = run.likelihoods - self._referee.judge(run.statistics, self.scales)[0]
        winner = int(scores.argmax())
        if scores[winner] > self.score + self._negligible / 4:
            self.best, self.score = run.select(slice(winner, winner + 1)), float(scores[winner])
        return scores
