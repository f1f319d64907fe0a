"""The one EM loop."""

import math
from typing import Any, NamedTuple

import numpy as np

from fastgmm.data.passes import accumulate
from fastgmm.data.readers import FLOAT32, FLOAT64
from fastgmm.data.source import Source
from fastgmm.fitting.checkpoint import Checkpoint
from fastgmm.fitting.progress import Monitor
from fastgmm.kernels.compiler import unchecked
from fastgmm.kernels.pacing import AGE, CONVERGED, GAIN, LIKELIHOOD, STATE_SIZE, pace_kernel
from fastgmm.model.mixture import Densities, Mixture, Ridge, estimate, factorise
from fastgmm.model.statistics import Statistics

# Changes in the mean log-likelihood that rounding causes at the least.
_NOISE = {FLOAT32: 1e-8, FLOAT64: 1e-11}


class Pace(NamedTuple):
    """How a run of EM steps, and when it stops."""

    max_iter: int
    tolerance: float  # per row
    forecast: bool = True  # compare the gain still to come with it, and not the last gain
    accelerate: bool = True
    target: float = -math.inf  # a run that will not reach this mean log-likelihood is given up
    horizon: float = 1000.0  # the forecast looks at most this many iterations ahead


class Run(NamedTuple):
    """The outcome of EM on B models."""

    mixture: Mixture
    statistics: Statistics  # from which the mixture was estimated
    likelihoods: np.ndarray  # (B,): mean log-likelihoods, before the last update
    history: list[float]  # the first model's, at each iteration
    converged: bool  # all of them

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


def _next_point(ahead: Mixture, updated: Mixture, states: np.ndarray) -> Densities:
    """Return the densities of ``ahead``, or of ``updated`` where momentum broke a covariance."""
    factors, sound = factorise(ahead.family, ahead.covariances)
    if sound:
        return Densities(ahead.family, np.log(ahead.weights), ahead.means, factors)
    broken = np.isnan(factors).any(axis=(1, 2, 3))
    for target, source in zip(ahead.arrays, updated.arrays, strict=True):
        target[broken] = source[broken]
    states[broken, AGE] = 1
    return ahead.densities()


class _Loop(NamedTuple):
    """All that EM carries from one iteration to the next."""

    mixture: Mixture
    ahead: Mixture  # where momentum would take it
    statistics: Statistics
    states: np.ndarray
    history: list[float]

    def stored(self) -> dict[str, Any]:
        """Return the state as plain data."""
        return {
            "family": self.mixture.family.name,
            "mixture": self.mixture.arrays,
            "ahead": self.ahead.arrays,
            "statistics": self.statistics[1:],
            "states": self.states,
            "history": np.array(self.history),
        }

    @classmethod
    def restored(cls, stored: dict[str, Any] | None, start: Mixture) -> "_Loop | None":
        """Undo `stored`, unless another CPU's search has led to another kind of run."""
        family = start.family
        if stored is None or stored["family"] != family.name:
            return None
        mixture, ahead = Mixture(family, *stored["mixture"]), Mixture(family, *stored["ahead"])
        statistics = Statistics(family, *stored["statistics"])
        loop = cls(mixture, ahead, statistics, stored["states"], stored["history"].tolist())
        return loop if mixture.means.shape == start.means.shape else None


def run_em(
    source: Source,
    start: Mixture,
    ridge: Ridge,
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
    judge = unchecked(pace_kernel())
    rules = (
        pace.tolerance,
        pace.target,
        pace.horizon,
        _NOISE[source.dtype],
        pace.forecast,
        pace.accelerate,
    )
    monitor.start_run()
    if checkpoint is not None and (loop := _Loop.restored(checkpoint.next_run(), start)):
        mixture, ahead, statistics, states, history = loop
        running = not states[:, CONVERGED].all()
    else:
        states, history, running = np.zeros((len(start.weights), STATE_SIZE)), [], True
        states[:, LIKELIHOOD], states[:, GAIN] = likelihood, math.inf
        mixture = Mixture(start.family, *map(np.ascontiguousarray, start.arrays))
        ahead = Mixture(start.family, *map(np.copy, mixture.arrays))
        statistics = first or accumulate(source, start.densities())
    while not history or (running and len(history) < pace.max_iter and not monitor.stopped):
        if history:
            point = _next_point(ahead, mixture, states) if pace.accelerate else mixture.densities()
            statistics = accumulate(source, point)
        updated = estimate(statistics, ridge, mixture)
        progress = statistics.log_likelihood, source.total_weight, len(history) + 1
        running = judge(states, *progress, *rules, mixture.arrays, updated.arrays, ahead.arrays)
        mixture = updated
        history.append(float(states[0, LIKELIHOOD]))
        if checkpoint is not None:
            checkpoint.record(_Loop(mixture, ahead, statistics, states, history).stored())
        if monitor.listening:
            monitor.report(len(history), float(states[:, LIKELIHOOD].max()), source.n_rows)
    return Run(mixture, statistics, states[:, LIKELIHOOD], history, not running)
