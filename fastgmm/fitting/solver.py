"""From settings to a fitted model: choose a start, fix the floor, and run EM on all rows."""

import math
from typing import NamedTuple

import numpy as np

from fastgmm.data.passes import accumulate
from fastgmm.data.readers import FLOAT32
from fastgmm.data.table import Random, Table
from fastgmm.fitting import starts
from fastgmm.fitting.degeneracy import Referee, diagnose
from fastgmm.fitting.em import Pace, Run, run_em
from fastgmm.fitting.progress import Monitor
from fastgmm.fitting.scales import Scales, overall_spread, within_components
from fastgmm.fitting.search import Search, sample_size
from fastgmm.model.families import Family
from fastgmm.model.mixture import Mixture, Ridge, SingularCovarianceError, estimate
from fastgmm.model.statistics import Statistics

# tol="auto" stops when less than this is still to come, per row and parameter, ...
_TOLERANCE = 2e-8
_LOOSEST_TOLERANCE = 1e-3  # ... and per row
_FLOOR_DRIFT = 30.0  # if the fit shows the floor to be off by this factor, it is set again
_MOST_FLOORS = 3


class Settings(NamedTuple):
    """An estimator's checked parameters. None stands for ``"auto"``."""

    family: Family
    n_components: int
    tol: float | None
    reg_covar: float | None
    max_iter: int
    n_init: int
    init_params: str
    automatic: bool  # solver="auto"


class Given(NamedTuple):
    """The parts of a start that the user gave, as batches of one."""

    weights: np.ndarray | None = None
    means: np.ndarray | None = None
    covariances: np.ndarray | None = None
    likelihood: float = -math.inf  # of the last iteration, when a fit is resumed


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


def _ridge(settings: Settings, statistics: Statistics, dtype: np.dtype) -> Ridge:
    if settings.reg_covar is None:
        return within_components(statistics, dtype).ridge
    return Ridge(np.full(statistics.means.shape[-1], settings.reg_covar))


def finish(
    table: Table,
    settings: Settings,
    start: Mixture,
    monitor: Monitor,
    first: Statistics | None = None,
    likelihood: float = -math.inf,
) -> Fit:
    """Run EM on all rows. ``first`` and ``likelihood`` are as for `run_em`."""
    monitor.stage = "em"
    if settings.max_iter == 0 or monitor.stopped:
        floor = np.full(table.n_features, settings.reg_covar or 0.0)
        table.require_finite()
        return Fit(start, start.densities().factors, floor, [], False, {})
    automatic = min(_TOLERANCE * start.n_parameters, _LOOSEST_TOLERANCE)
    tolerance = automatic if settings.tol is None else settings.tol
    monitor.start_run()
    first = first or accumulate(table, start.densities())
    ridge, history = _ridge(settings, first, table.dtype), []
    for attempt in range(_MOST_FLOORS):
        pace = Pace(
            settings.max_iter - len(history), tolerance, settings.tol is None, settings.automatic
        )
        run = run_em(table, start, ridge, pace, monitor, first=first, likelihood=likelihood)
        history += run.history
        scales = within_components(run.statistics, table.dtype)
        is_last = (
            attempt + 1 == _MOST_FLOORS or len(history) == settings.max_iter or monitor.stopped
        )
        if is_last or settings.reg_covar is not None:
            break
        if np.abs(np.log(scales.ridge.floor / ridge.floor)).max() < math.log(_FLOOR_DRIFT):
            break
        ridge, first, likelihood = scales.ridge, None, -math.inf
        start = estimate(run.statistics, ridge, run.mixture)
    factors, degenerate = run.mixture.densities().factors, diagnose(run.statistics, scales)
    return Fit(
        run.mixture,
        factors,
        ridge.floor,
        history,
        run.converged,
        degenerate,
        run.statistics,
        scales,
    )


def finish_search(table: Table, settings: Settings, search: Search, monitor: Monitor) -> Fit:
    """Take a search from its first sample to all rows."""
    search.grow()
    start, first = search.best.mixture, None
    if search.sample.n_rows < table.n_weighted and not monitor.stopped:
        worst = search.outlier_watch()
        first = accumulate(table, start.densities(), worst=worst)
        if len(worst.positions) and search.adopt(worst):
            start, first = search.best.mixture, None
    return finish(table, settings, start, monitor, first)


def _plain_start(table: Table, settings: Settings, given: Given, rng: Random) -> Mixture:
    """Return the user's start, with what is missing from it filled in."""
    family, k = settings.family, settings.n_components
    if given.weights is not None and given.means is not None and given.covariances is not None:
        return Mixture(family, given.weights, given.means, given.covariances)
    sample = table.sample(max(2**14, 100 * k), rng)
    sample.coarse_share = table.coarse_share
    scale = overall_spread(sample.read(0, sample.n_rows, sample.dtype))
    if family.isotropic or not settings.automatic:  # distances in the data's own units
        scale = np.full_like(scale, math.sqrt(np.square(scale / scale.max()).mean()) * scale.max())
    if given.means is None:
        statistics = starts.initial_statistics(
            settings.init_params, table, sample, family, k, scale, rng
        )
    else:
        statistics = starts.partition(table, family, given.means, scale).about(given.means)
    # A component that is nearest to no row starts wide, so that it can still be pulled in.
    wide = np.empty(statistics.scatters.shape)
    wide[...] = family.from_variances(np.square(scale))
    fallback = Mixture(family, statistics.counts, statistics.means, wide)
    start = estimate(statistics, _ridge(settings, statistics, table.dtype), fallback)
    return Mixture(
        family,
        *(own if part is None else part for own, part in zip(start.arrays, given, strict=False)),
    )


def _fit_once(table: Table, settings: Settings, given: Given, rng: Random, monitor: Monitor) -> Fit:
    family, k = settings.family, settings.n_components
    is_free = all(part is None for part in given[:3])
    if not (settings.automatic and is_free and k > 1 and settings.max_iter):
        start = _plain_start(table, settings, given, rng)
        return finish(table, settings, start, monitor, likelihood=given.likelihood)
    assert isinstance(rng, np.random.Generator)
    monitor.stage = "search"
    search = Search(table, family, k, settings.reg_covar or 0.0, rng, monitor)
    search.use(table.sample(sample_size(family, k, table.n_features), rng))
    search.race(settings.init_params)
    search.breathe(1)
    return finish_search(table, settings, search, monitor)


def fit_mixture(
    table: Table, settings: Settings, given: Given, rng: Random, monitor: Monitor
) -> Fit:
    """Fit ``n_init`` times, and return the best."""
    fits = []
    for _ in range(settings.n_init if given.means is None and settings.max_iter else 1):
        try:
            fit = _fit_once(table, settings, given, rng, monitor)
        except SingularCovarianceError:
            if table.dtype != FLOAT32:
                raise
            table = table.in_float64()  # rounding in float32 may be all that was wrong
            fit = _fit_once(table, settings, given, rng, monitor)
        fits.append(fit)
        if len(fits) == 2:
            fits = [max(fits, key=lambda fit: merit(fit, settings, table))]
        if monitor.stopped:
            break
    return fits[0]


def merit(fit: Fit, settings: Settings, table: Table) -> float:
    """Return the mean log-likelihood by which fits are ranked."""
    if fit.statistics is None or fit.scales is None:
        return -math.inf
    if not settings.automatic and settings.reg_covar is not None:
        return fit.history[-1]  # as scikit-learn ranks them
    referee = Referee(table.sample(2**14, np.random.default_rng(0)))
    return fit.history[-1] - float(referee.penalties(fit.statistics, fit.scales)[0])
