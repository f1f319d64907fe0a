"""The one EM loop."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastgmm.data.groups import Groups
from fastgmm.data.passes import accumulate
from fastgmm.data.readers import FLOAT32, FLOAT64
from fastgmm.data.source import Source
from fastgmm.fitting.checkpoint import Checkpoint
from fastgmm.fitting.guide import Guide
from fastgmm.fitting.progress import Monitor
from fastgmm.kernels.cpu.pacing import (
    AGE,
    CONVERGED,
    GAIN,
    LIKELIHOOD,
    STATE_SIZE,
    TARGET,
    TOLERANCE,
    TOTAL_WEIGHT,
    pace_kernel,
)
from fastgmm.kernels.runtime.compiler import unchecked
from fastgmm.model.mixture import Densities, Mixture, Ridge, factorise, log_weights
from fastgmm.model.rules import Rule
from fastgmm.model.statistics import Statistics

# Changes in the mean log-likelihood that rounding causes at the least.
_NOISE = {FLOAT32: 1e-8, FLOAT64: 1e-11}
_LEAST_HORIZON = 1.5


class Pace(NamedTuple):
    """How a run of EM steps, and when it stops."""

    max_iter: int
    tolerance: float | np.ndarray  # per row; one for all models, or one each
    forecast: bool = True  # compare the gain still to come with it, and not the last gain
    accelerate: bool = True
    target: float | np.ndarray = -math.inf  # a run that cannot reach this likelihood is given up
    horizon: float = 1000.0  # the forecast looks at most this many iterations ahead
    guide: Guide | None = None  # takes the place of momentum, for one model


class Run(NamedTuple):
    """The outcome of EM on B models."""

    mixture: Mixture
    statistics: Statistics  # from which the mixture was estimated
    likelihoods: np.ndarray  # (B,): mean log-likelihoods, before the last update
    history: list[float]  # the first model's, at each iteration
    converged: bool  # all of them

    @property
    def arrays(self) -> tuple[np.ndarray, ...]:
        """All that there is one of for each model."""
        return *self.mixture.arrays, *self.statistics.arrays, self.likelihoods

    def select(self, models: slice | np.ndarray) -> "Run":
        """Return the outcome of some of the models."""
        parts = (
            self.mixture.select(models),
            self.statistics.select(models),
            self.likelihoods[models],
        )
        return Run(*parts, self.history, self.converged)


def negligible_gain(n_parameters: int, n_rows: float) -> float:
    """Return the gain in mean log-likelihood that is not worth having.

    The exact optimum overfits by half a nat a parameter, so a part of that is nothing on new rows;
    with few rows to a parameter, the last gains are overfit alone. Small problems are cheap, and
    are held to more digits.
    """
    overfit = 0.5 * n_parameters / n_rows
    size = min(n_rows / 50_000, 1e6) ** 2
    return min(max(overfit * min(0.2 + 2 * overfit, 1.0), 1e-5), overfit * size)


class _Loop:
    """EM on B models, between two iterations."""

    def __init__(
        self, source: Source, start: Mixture, rule: Rule, pace: Pace, likelihood: float
    ) -> None:
        self.source, self.rule, self._pace = source, rule, pace
        self.mixture = Mixture(start.family, *map(np.ascontiguousarray, start.arrays))
        self._ahead = self.mixture.copy()  # with momentum
        self.states = states = np.zeros((len(start.weights), STATE_SIZE))
        states[:, LIKELIHOOD], states[:, GAIN] = likelihood, math.inf
        states[:, TOTAL_WEIGHT] = source.model_weights
        states[:, TOLERANCE], states[:, TARGET] = pace.tolerance, pace.target
        self.history: list[float] = []
        self.running, self._guided_steps = True, pace.guide.steps if pace.guide else 0
        self._judge = unchecked(pace_kernel())
        self._rules = _NOISE[source.dtype], pace.forecast, pace.accelerate

    def _factorise(self, mixture: Mixture) -> tuple[Densities, bool]:
        if self.source.coverage is not None:
            # A merge or momentum can all but undo the relative ridge, which solving gaps needs.
            mixture = mixture.widened(self.rule.ridge.relative)
        factors, sound = factorise(mixture.family, mixture.covariances, self.source.threads)
        return Densities(
            mixture.family, log_weights(mixture.weights), mixture.means, factors
        ), sound

    def _next_point(self) -> Densities:
        """Return the densities with momentum, or without where it broke a covariance."""
        has_momentum = self._pace.accelerate and self.history
        densities, sound = self._factorise(self._ahead if has_momentum else self.mixture)
        if sound:
            return densities
        point = self.mixture = self.mixture.mended(self.rule.ridge.relative)
        if has_momentum:
            point, broken = self._ahead, np.isnan(densities.factors).any(axis=(1, 2, 3))
            for target, own in zip(point.arrays, self.mixture.arrays, strict=True):
                target[broken] = own[broken]
            self.states[broken, AGE] = 1
        densities, sound = self._factorise(point)
        return densities if sound else point.densities()  # which raises the error

    def iterate(self, statistics: Statistics | None = None) -> None:
        """Make a pass, unless its statistics are known already, and update the models."""
        self.statistics = statistics or accumulate(
            self.source, self.rule.adjust(self._next_point()), cushion=self.rule.cushion
        )
        updated, objectives = self.rule.update(self.statistics, self.mixture)
        point, horizon = None, self._pace.horizon
        if self._guided_steps:  # the last gain is then that of many iterations
            point = self._ahead.copy()
            horizon = max(horizon / self._guided_steps, _LEAST_HORIZON)
        points = self.mixture.arrays, updated.arrays, self._ahead.arrays
        iteration = len(self.history) + 1
        progress = objectives, iteration, horizon
        self.running = self._judge(self.states, *progress, *self._rules, *points) > 0
        self.mixture = updated
        self.history.append(float(self.states[0, LIKELIHOOD]))
        if point is not None and self.running and iteration < self._pace.max_iter:
            self._steer(point)

    def _steer(self, point: Mixture) -> None:
        """Let the guide choose the next point, and go less far after one that was undone."""
        assert self._pace.guide is not None
        if self.states[0, AGE] == 1 and len(self.history) > 1:
            self._guided_steps //= 3
        else:
            steps, ridge = self._guided_steps, self.rule.ridge
            self._ahead = self._pace.guide.look_ahead(point, self.mixture, ridge, steps)
            self.states[0, AGE] = 3  # so that the point is undone if it loses likelihood

    def outcome(self) -> Run:
        """Return the models as they stand."""
        likelihoods = self.states[:, LIKELIHOOD]
        return Run(self.mixture, self.statistics, likelihoods, self.history, not self.running)

    def narrow(self, models: np.ndarray) -> None:
        """Go on with some of the models alone."""
        self.mixture, self._ahead = self.mixture.select(models), self._ahead.select(models)
        self.states = self.states[models]

    def stored(self) -> dict[str, Any]:
        """Return the state as plain data."""
        return {
            "family": self.mixture.family.name,
            "mixture": self.mixture.arrays,
            "ahead": self._ahead.arrays,
            "statistics": self.statistics[1:],
            "states": self.states,
            "guided_steps": self._guided_steps,
            "history": np.array(self.history),
        }

    def restore(self, stored: dict[str, Any]) -> None:
        """Undo `stored`, unless another CPU's search has led to another kind of run."""
        family, shape = self.mixture.family, self.mixture.means.shape
        if (stored["family"], stored["mixture"][1].shape) == (family.name, shape):
            self.mixture, self._ahead = (Mixture(family, *stored[n]) for n in ("mixture", "ahead"))
            self.statistics = Statistics(family, *stored["statistics"])
            self.states, self.history = stored["states"], stored["history"].tolist()
            self._guided_steps = stored["guided_steps"] if self._pace.guide else 0
            self.running = not self.states[:, CONVERGED].all()


def run_em(
    source: Source,
    start: Mixture,
    rule: Rule,
    pace: Pace,
    monitor: Monitor,
    *,
    first: Statistics | None = None,
    likelihood: float = -math.inf,
    checkpoint: Checkpoint | None = None,
) -> Run:
    """Iterate B models, at least once, until all have converged. Each iteration is one pass.

    ``first`` is the statistics under ``start``, if they are known already. ``likelihood`` is that
    of the iteration before, when a fit is continued.
    """
    loop = _Loop(source, start, rule, pace, likelihood)
    if checkpoint is not None and (stored := checkpoint.next_run()):
        loop.restore(stored)
    monitor.start_run()
    history = loop.history
    while not history or (loop.running and len(history) < pace.max_iter and not monitor.stopped):
        loop.iterate(None if history else first)
        if checkpoint is not None:
            checkpoint.record(loop.stored())
        if monitor.listening:
            monitor.report(len(history), float(loop.states[:, LIKELIHOOD].max()), source.n_rows)
    return loop.outcome()


def run_each(
    groups: Groups, start: Mixture, ridge: Ridge, pace: Pace, first: Statistics | None = None
) -> tuple[Run, np.ndarray, np.ndarray]:
    """Iterate one model on each group, with a floor each, until it has converged itself.

    Also return how many iterations each took, and whether it converged.
    """
    loop, left = _Loop(groups, start, Rule(ridge), pace, -math.inf), np.arange(len(start.weights))
    loop.iterate(first)
    run = loop.outcome().select(left)
    n_iter, converged = np.zeros(len(left), np.intp), np.zeros(len(left), bool)
    while True:
        has_converged = loop.states[:, CONVERGED] > 0
        if (ended := has_converged | (len(loop.history) >= pace.max_iter)).any():
            for target, own in zip(run.arrays, loop.outcome().arrays, strict=True):
                target[left[ended]] = own[ended]
            n_iter[left], converged[left] = len(loop.history), has_converged
            if not len(left := left[~ended]):
                return run, n_iter, converged
            loop.narrow(~ended)
            loop.source, loop.rule = (
                groups.select(left),
                Rule(Ridge(ridge.floor[left], ridge.relative)),
            )
        loop.iterate()
