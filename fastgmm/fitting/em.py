"""The one EM loop."""

import math
from typing import NamedTuple

import numpy as np

from fastgmm.data.passes import accumulate
from fastgmm.data.readers import FLOAT32, FLOAT64
from fastgmm.data.table import Table
from fastgmm.fitting.progress import Monitor
from fastgmm.kernels.compiler import unchecked
from fastgmm.kernels.pacing import AGE, GAIN, LIKELIHOOD, STATE_SIZE, pace_kernel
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


def run_em(
    table: Table,
    start: Mixture,
    ridge: Ridge,
    pace: Pace,
    monitor: Monitor,
    *,
    first: Statistics | None = None,
    likelihood: float = -math.inf,
) -> Run:
    """Iterate B models, at least once, until all have converged. Each iteration is one pass.

    ``first`` is the statistics under ``start``, if they are known already. ``likelihood`` is that
    of the iteration before, when a run is resumed.
    """
    states = np.zeros((len(start.weights), STATE_SIZE))
    states[:, LIKELIHOOD], states[:, GAIN] = likelihood, math.inf
    mixture = Mixture(start.family, *map(np.ascontiguousarray, start.arrays))
    judge = unchecked(pace_kernel())
    history: list[float] = []
    ahead = Mixture(start.family, *map(np.empty_like, mixture.arrays))
    rules = (
        pace.tolerance,
        pace.target,
        pace.horizon,
        _NOISE[table.dtype],
        pace.forecast,
        pace.accelerate,
    )
    monitor.start_run()
    statistics = first or accumulate(table, start.densities())
    while True:
        updated = estimate(statistics, ridge, mixture)
        progress = statistics.log_likelihood, table.total_weight, len(history) + 1
        running = judge(states, *progress, *rules, mixture.arrays, updated.arrays, ahead.arrays)
        mixture = updated
        history.append(float(states[0, LIKELIHOOD]))
        if monitor.listening:
            monitor.report(len(history), float(states[:, LIKELIHOOD].max()), table.n_rows)
        if not running or len(history) >= pace.max_iter or monitor.stopped:
            return Run(mixture, statistics, states[:, LIKELIHOOD], history, not running)
        point = _next_point(ahead, updated, states) if pace.accelerate else updated.densities()
        statistics = accumulate(table, point)
