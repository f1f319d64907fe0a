"""The last stage of every fit: EM on all rows, and the diagnosis of its result."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

import numpy as np

from fastgmm.em.acceleration import VarianceReduction
from fastgmm.em.loop import Run, e_step, run_em
from fastgmm.em.rare_columns import with_rare_columns
from fastgmm.em.settings import Given, Problem, Settings
from fastgmm.em.stopping import StoppingRule
from fastgmm.models.degeneracy import Degeneracy, diagnose
from fastgmm.models.floor import Floor
from fastgmm.models.mixture import Mixture
from fastgmm.models.shrinkage import ROWS_FOR_VARIANCES
from fastgmm.models.statistics import Statistics
from fastgmm.models.update import Prior, Update

_DWINDLED = 0.05  # of its weight before a refit: the rest may be only the tails of other components
_WEIGHT_ITERATIONS, _WEIGHT_NATS = 10, 0.1


class Fit(NamedTuple):
    """One fitted model, and how it came about."""

    mixture: Mixture
    reg_covar: np.ndarray  # (D,): the floor, or the number that was added
    history: list[float]
    converged: bool = False
    degenerate: Mapping[int, Degeneracy] = MappingProxyType({})
    floors: np.ndarray | float = 0.0  # (C, D): the floor where it binds, and otherwise 0
    shrinkage: np.ndarray | float = 0.0  # (C,): the share of each covariance that is borrowed
    total_weight: float | None = None  # of the rows behind it
    prior: Prior | None = None  # if it is a posterior


class Fits(NamedTuple):
    """B fitted models, which are far smaller than as many of `Fit`."""

    run: Run
    reg_covar: np.ndarray  # (B, D)
    degenerate: list[dict[int, Degeneracy]]
    floors: np.ndarray | None
    shrinkage: np.ndarray | None

    @classmethod
    def of(cls, run: Run, update: Update) -> "Fits":
        """Find out what bound the last update of a run."""
        statistics, floor, floors, shrinkage = run.statistics, update.floor, None, None
        if floor is None:
            reg_covar = np.full(statistics.means.shape[::2], update.ridge)
            floor = Floor.without_rows(statistics)
        else:
            reg_covar, (_, _, floors, shrinkage) = floor.variances, update(statistics, run.mixture)
        return cls(run, reg_covar, diagnose(statistics, floor, update.starved), floors, shrinkage)

    def one(self, model: int = 0) -> Fit:
        """Return a copy of one fit. Of a batch's history, only the last value is known."""
        run = self.run
        history = run.history if len(run.mixture) == 1 else [float(run.likelihoods[model])]
        floors, shrinkage = (0.0 if each is None else each[model].copy() for each in self[3:])
        outcome = list(history), bool(run.converged[model]), self.degenerate[model]
        mixture = run.mixture.select(np.array([model]))
        return Fit(mixture, self.reg_covar[model].copy(), *outcome, floors, shrinkage)


def _allow_for_absence(
    problem: Problem, start: Mixture, update: Update
) -> tuple[Mixture, Update, Statistics]:
    """Prepare a refit to rows from which a component may be absent, or to which it has come back.

    An absent one would be drawn onto the tail of another. So where a weight dwindles, the weights
    settle first, and a component that is then left with next to no rows keeps its place.
    """
    rows, k, source = problem.rows, start.n_components, problem.source
    one_row = source.row_weight / np.reshape(source.model_weights, (-1, 1))
    is_absent = start.weights < one_row * 1e-3
    if is_absent.any():
        weights = np.where(is_absent, 1 / k, start.weights)
        start = start.replace(weights=weights / weights.sum(axis=1, keepdims=True))
    first = rows.e_step(start.densities())
    shares = first.counts / first.counts.sum(axis=1, keepdims=True)
    if not (shares < _DWINDLED * start.weights).any():
        return start, update, first
    update = update._replace(starved=ROWS_FOR_VARIANCES)
    weights_only = update._replace(frozen=start.parameter_names[1:])
    rule = StoppingRule(_WEIGHT_ITERATIONS, _WEIGHT_NATS * one_row[:, 0], False, False)
    run = run_em(rows, start, weights_only, rule, first=first)
    return run.mixture, update, rows.e_step(run.mixture.densities())


def finish(
    problem: Problem,
    settings: Settings,
    start: Mixture,
    given: Given = Given(),  # noqa: B008 - immutable
    first: Statistics | None = None,
    reduction: VarianceReduction | None = None,
) -> Fits:
    """Run EM on all rows. ``first`` is the statistics under ``start``, if they are known."""
    rows, source, monitor = problem.rows, problem.source, problem.monitor
    monitor.stage, update = "em", settings.update(problem)
    if given.log_offsets is not None:
        first = rows.e_step(start.densities()._replace(log_weights=given.log_offsets))
    elif given.is_refit and settings.automatic and settings.max_iter:
        start, update, first = _allow_for_absence(problem, start, update)
    if settings.max_iter == 0 or monitor.stopped:
        statistics = first or e_step(rows, start.densities(), update)  # which checks the rows
        nothing = (
            np.full(len(start), -np.inf),
            np.zeros(len(start), bool),
            np.zeros(len(start), int),
        )
        fits = Fits.of(Run(start, statistics, *nothing, []), update)
        return Fits(fits.run, fits.reg_covar, [{}] * len(start), None, None)

    rule = settings.stopping_rule(source.n_features, source.model_weights / source.row_weight)
    whole = with_rare_columns(problem, update) if settings.automatic else update
    run = run_em(
        rows,
        start,
        whole,
        rule,
        monitor,
        first=first,
        likelihood=given.likelihood,
        reduction=reduction if whole is update else None,  # its sample lacks rare columns
        checkpoint=monitor.checkpoint,
    )
    return Fits.of(run, update)
