"""The last stage of every fit: fix the floor, run EM on all rows, and diagnose the result."""

import math
from typing import NamedTuple

import numpy as np

from fastgmm.data.passes import accumulate
from fastgmm.data.table import Table
from fastgmm.fitting.degeneracy import Referee, diagnose, inspect
from fastgmm.fitting.em import Pace, negligible_gain, run_em
from fastgmm.fitting.progress import Monitor
from fastgmm.fitting.scales import Scales, within_components
from fastgmm.fitting.settings import Given, Settings
from fastgmm.model.mixture import Mixture, Ridge, estimate
from fastgmm.model.statistics import Statistics

_FLOOR_DRIFT = 30.0  # if the fit shows a floor to be off by this factor, it is set again
_MOST_FLOORS = 4
_REFEREE_ROWS = 2**14
# How many passes ahead momentum looks for gains: on few rows, and on many, where each is dear.
_HORIZONS, _MANY_ROWS = (40.0, 8.0), 50_000


class Fit(NamedTuple):
    """A fitted model, and how it came about."""

    mixture: Mixture
    factors: np.ndarray
    floor: np.ndarray
    history: list[float]
    converged: bool
    degenerate: dict[int, str]
    statistics: Statistics | None = None  # of the last iteration
    scales: Scales | None = None


def ridge_for(settings: Settings, statistics: Statistics, table: Table) -> Ridge:
    """Return the user's ridge, or the automatic one that the statistics call for."""
    if settings.reg_covar is None:
        return within_components(statistics, table).ridge
    return Ridge(np.full(table.n_features, settings.reg_covar))


def _revised(floor: np.ndarray, measured: Ridge) -> Ridge:
    """Keep each column's floor unless it is far off, so that likelihoods stay comparable."""
    fits = (floor < _FLOOR_DRIFT * measured.floor) & (measured.floor < _FLOOR_DRIFT * floor)
    return measured._replace(floor=np.where(fits, floor, measured.floor))


def _referee(table: Table, mixture: Mixture) -> Referee:
    sample = table.sample(_REFEREE_ROWS, np.random.default_rng(0))
    return Referee(sample, mixture.family, mixture.weights.size)


def _pace(table: Table, settings: Settings, n_parameters: int) -> Pace:
    if settings.tol is not None:
        return Pace(settings.max_iter, settings.tol, forecast=False, accelerate=settings.automatic)
    n_rows = table.total_weight / table.row_weight
    pace = Pace(settings.max_iter, negligible_gain(n_parameters, n_rows), accelerate=False)
    if settings.automatic:
        return pace._replace(accelerate=True, horizon=_HORIZONS[n_rows > _MANY_ROWS])
    return pace


def finish(
    table: Table,
    settings: Settings,
    start: Mixture,
    monitor: Monitor,
    first: Statistics | None = None,
    resumed: Given | None = None,
) -> Fit:
    """Run EM on all rows. ``first`` is the statistics under ``start``, if they are known."""
    monitor.stage = "em"
    monitor.start_run()
    first = first or accumulate(table, start.densities())
    ridge, likelihood = ridge_for(settings, first, table), -math.inf
    if resumed is not None and resumed.floor is not None:
        likelihood = resumed.likelihood
        ridge = _revised(resumed.floor, ridge) if settings.reg_covar is None else ridge
    if settings.max_iter == 0 or monitor.stopped:
        return Fit(start, start.densities().factors, ridge.floor, [], False, {})

    pace, point = _pace(table, settings, start.n_parameters), start
    rounding = np.zeros(table.n_features)  # of the rounded columns in which there was a collapse
    history: list[float] = []
    for attempt in range(1, _MOST_FLOORS + 1):
        pace = pace._replace(max_iter=settings.max_iter - len(history))
        run = run_em(table, point, ridge, pace, monitor, first=first, likelihood=likelihood)
        history += run.history
        scales = within_components(run.statistics, table).at_least(rounding)
        found = inspect(run.statistics, scales)
        if attempt == _MOST_FLOORS or settings.reg_covar is not None or monitor.stopped:
            break
        if found.floored.any():
            rounding = np.maximum(
                rounding, _referee(table, start).rounding * found.floored.any(axis=(0, 1))
            )
        revised = _revised(ridge.floor, scales.ridge)
        if (rounding > ridge.floor).any():
            ridge = revised._replace(floor=np.maximum(revised.floor, rounding))
            point, history = start, []
        elif (revised.floor != ridge.floor).any() and len(history) < settings.max_iter:
            ridge, point = revised, estimate(run.statistics, revised, run.mixture)
        else:
            break
        first, likelihood = None, -math.inf
    model = run.mixture, run.mixture.densities().factors, ridge.floor
    degenerate = diagnose(run.statistics, found)
    return Fit(*model, history, run.converged, degenerate, run.statistics, scales)


def collapse_penalty(fit: Fit, table: Table) -> float:
    """Return the mean log-likelihood that a fit owes to chance collapses."""
    if fit.statistics is None or fit.scales is None:
        return 0.0
    referee = _referee(table, fit.mixture)
    variances, (automatic, relative) = fit.scales
    floor = np.where(fit.floor > 0, np.minimum(fit.floor, automatic), automatic)
    return float(referee.judge(fit.statistics, Scales(variances, Ridge(floor, relative)))[0][0])
