"""The one EM loop."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastgmm.em.acceleration import VarianceReduction
from fastgmm.em.checkpoint import Checkpoint
from fastgmm.em.progress import Monitor
from fastgmm.em.stopping import StoppingRule
from fastgmm.engine.engine import Engine
from fastgmm.kernels.cpu.convergence import AGE, CONVERGED, LIKELIHOOD
from fastgmm.models.densities import Densities
from fastgmm.models.mixture import Mixture
from fastgmm.models.statistics import Statistics
from fastgmm.models.update import Update

_LEAST_HORIZON = 1.5
_WORTH_NARROWING = 5e6  # operations in an iteration of the models that have converged


class Run(NamedTuple):
    """The outcome of EM on B models."""

    mixture: Mixture
    statistics: Statistics  # from which the mixture was estimated
    likelihoods: np.ndarray  # (B,): mean log-likelihoods, before the last update
    converged: np.ndarray  # (B,)
    n_iter: np.ndarray  # (B,)
    history: list[float]  # a lone model's likelihood at each iteration

    @property
    def arrays(self) -> tuple[np.ndarray, ...]:
        """All that there is one of for each model."""
        return *self.mixture.arrays, *self.statistics.arrays, *self[2:5]

    def select(self, models: slice | np.ndarray) -> "Run":
        """Return the outcome of some of the models."""
        figures = self.likelihoods[models], self.converged[models], self.n_iter[models]
        return Run(
            self.mixture.select(models), self.statistics.select(models), *figures, self.history
        )


class _Loop:
    """EM on B models, between two iterations."""

    statistics: Statistics

    def __init__(
        self,
        rows: Engine,
        start: Mixture,
        update: Update,
        rule: StoppingRule,
        likelihood: float,
        reduction: VarianceReduction | None,
    ) -> None:
        self.rows, self.update, self.rule, self._reduction = rows, update, rule, reduction
        self.mixture, self._ahead = start.copy(), start.copy()  # the latter with momentum
        self.states = rule.begin(len(start), rows.source.model_weights, likelihood)
        self.history: list[float] = []
        self.running, self._steps = len(start), reduction.steps if reduction else 0

    def _next_point(self) -> Densities:
        """Return the densities with momentum, or without where it broke a covariance."""
        threads, point = self.rows.source.threads, self._ahead
        if not (self.rule.accelerate and self.history):
            return self.mixture.densities(threads)
        if self.rows.source.marginalize and self.update.floor is not None:
            self.update.floor.impose(point)  # solving for missing values needs the floor's digits
        densities, is_definite = point.factorised(threads)
        if is_definite:
            return densities
        broken = np.isnan(densities.factors).any(axis=(1, 2, 3))
        point.put(broken, self.mixture.select(broken))
        self.states[broken, AGE] = 1
        return point.densities(threads)

    def iterate(self, statistics: Statistics | None = None) -> None:
        """Make a pass, unless its statistics are known already, and update the models."""
        self.statistics = statistics or e_step(self.rows, self._next_point(), self.update)
        updated, objectives, _, _ = self.update(self.statistics, self.mixture)
        rule, point, iteration = self.rule, None, len(self.history) + 1
        if self._steps:  # the last gain is then that of many iterations
            point = self._ahead.copy()
            rule = rule._replace(horizon=max(rule.horizon / self._steps, _LEAST_HORIZON))
        models = self.mixture, updated, self._ahead
        self.running = rule.judge(self.states, objectives, iteration, self.rows.dtype, *models)
        self.mixture = updated
        self.history.append(float(self.states[0, LIKELIHOOD]))
        if point is not None and self.running and iteration < rule.max_iter:
            self._reduce_variance(point)

    def _reduce_variance(self, point: Mixture) -> None:
        """Choose the next point on the sample, and go less far after one that was undone."""
        assert self._reduction is not None
        if self.states[0, AGE] == 1 and len(self.history) > 1:
            self._steps //= 3
        else:
            self._ahead = self._reduction.look_ahead(point, self.mixture, self.update, self._steps)
            self.states[0, AGE] = 3  # so that the point is undone if it loses likelihood

    def outcome(self) -> Run:
        """Return the models as they stand."""
        states, n_iter = self.states, np.full(len(self.states), len(self.history))
        figures = states[:, LIKELIHOOD], states[:, CONVERGED] > 0, n_iter
        return Run(self.mixture, self.statistics, *figures, self.history)

    def is_worth_narrowing(self) -> bool:
        """Say whether the models that have converged should leave the batch."""
        if not (finished := len(self.states) - self.running):
            return False
        # A group's result must not depend on the others in its batch.
        cost = self.mixture.form.pass_cost(self.rows.source.n_rows, *self.mixture.means.shape[1:])
        return self.rows.is_grouped or finished * cost > _WORTH_NARROWING

    def narrow(self, models: np.ndarray) -> None:
        """Go on with some of the models alone."""
        self.mixture, self._ahead = self.mixture.select(models), self._ahead.select(models)
        self.rows, self.update = self.rows.select(models), self.update.select(models)
        self.states = self.states[models]

    def stored(self) -> dict[str, Any]:
        """Return the state as plain data."""
        return {
            "family": self.mixture.name,
            "mixture": self.mixture.arrays,
            "history": np.array(self.history),
            "ahead": self._ahead.arrays,
            "statistics": self.statistics[1:],
            "states": self.states,
            "sample_steps": self._steps,
        }

    def restore(self, stored: dict[str, Any]) -> None:
        """Undo `stored`. Of a state that has only a model and its history, make a start."""
        family = type(self.mixture)
        self.mixture = family(*stored["mixture"])
        self._ahead = family(*stored["ahead"]) if "ahead" in stored else self.mixture.copy()
        self.history = stored["history"].tolist()
        if "states" not in stored:
            return self.iterate()
        self.statistics, self.states = (
            Statistics(family.form, *stored["statistics"]),
            stored["states"],
        )
        self._steps = stored["sample_steps"] if self._reduction else 0
        self.running = int((self.states[:, CONVERGED] == 0).sum())


def e_step(rows: Engine, densities: Densities, update: Update) -> Statistics:
    """Return the statistics that an update needs, given its models' plain densities."""
    if (prior := update.prior) is None:
        return rows.e_step(densities)
    return rows.e_step(prior.expected(densities), prior_scatter=prior.scatter)


def run_em(
    rows: Engine,
    start: Mixture,
    update: Update,
    rule: StoppingRule,
    monitor: Monitor | None = None,
    *,
    first: Statistics | None = None,
    likelihood: float = -math.inf,
    reduction: VarianceReduction | None = None,
    checkpoint: Checkpoint | None = None,
) -> Run:
    """Iterate B models, at least once, until all have converged. Each iteration is one pass.

    ``first`` is the statistics under ``start``, if they are known already. ``likelihood`` is that
    of the iteration before, when a fit is continued.
    """
    loop, monitor = _Loop(rows, start, update, rule, likelihood, reduction), monitor or Monitor()
    if checkpoint is not None and (stored := checkpoint.next_run(start)):
        loop.restore(stored)
    monitor.start_run()
    history, run, places = loop.history, None, np.empty(0, np.intp)
    while not history or (loop.running and len(history) < rule.max_iter and not monitor.stopped):
        if loop.is_worth_narrowing():
            run, places = _collect(run, places, loop.outcome())
            going = np.flatnonzero(loop.states[:, CONVERGED] == 0)
            loop.narrow(going)
            places = places[going]
        loop.iterate(None if history else first)
        if checkpoint is not None:
            checkpoint.record(loop.stored())
        if monitor.listening:
            best = float(loop.states[:, LIKELIHOOD].max())
            monitor.report(len(history), best, rows.source.n_rows)
    return loop.outcome() if run is None else _collect(run, places, loop.outcome())[0]


def _collect(run: Run | None, places: np.ndarray, latest: Run) -> tuple[Run, np.ndarray]:
    """Write the latest outcome of the models at some places into that of the whole batch."""
    if run is None:
        return latest, np.arange(len(latest.likelihoods))
    for target, values in zip(run.arrays, latest.arrays, strict=True):
        target[places] = values
    return run, places
