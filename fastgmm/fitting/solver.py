"""From settings to a fitted model: choose a start, fix the floor, and run EM on all rows."""

import math
from typing import NamedTuple

import numpy as np

from fastgmm.data.passes import accumulate
from fastgmm.data.readers import FLOAT32
from fastgmm.data.table import Random, Table
from fastgmm.fitting import starts
from fastgmm.fitting.degeneracy import Referee, diagnose
from fastgmm.fitting.em import Pace, negligible_gain, run_em
from fastgmm.fitting.progress import Monitor
from fastgmm.fitting.scales import Scales, overall_spread, within_components
from fastgmm.fitting.search import Search
from fastgmm.fitting.settings import Given, Settings
from fastgmm.model.mixture import Mixture, Ridge, SingularCovarianceError, estimate
from fastgmm.model.statistics import Statistics

_FLOOR_DRIFT = 30.0  # if the fit shows the floor to be off by this factor, it is set again
_MOST_FLOORS = 3
# On many rows a pass is dear, and a gain that momentum would need longer for is not worth it.
_MANY_ROWS, _SHORT_HORIZON = 50_000, 8.0
_START_ROWS = 2**14  # in the sample on which a plain start is made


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


def _ridge(settings: Settings, statistics: Statistics, table: Table) -> Ridge:
    if settings.reg_covar is None:
        return within_components(statistics, table).ridge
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
    monitor.start_run()
    first = first or accumulate(table, start.densities())
    ridge = _ridge(settings, first, table)
    if settings.max_iter == 0 or monitor.stopped:
        return Fit(start, start.densities().factors, ridge.floor, [], False, {})
    n_rows = table.total_weight / table.row_weight
    tolerance = (
        negligible_gain(start.n_parameters, n_rows) if settings.tol is None else settings.tol
    )
    pace = Pace(settings.max_iter, tolerance, settings.tol is None, settings.automatic)
    if settings.automatic and n_rows > _MANY_ROWS:
        pace = pace._replace(horizon=_SHORT_HORIZON)
    history: list[float] = []
    for attempt in range(_MOST_FLOORS):
        pace = pace._replace(max_iter=settings.max_iter - len(history))
        run = run_em(table, start, ridge, pace, monitor, first=first, likelihood=likelihood)
        history += run.history
        scales = within_components(run.statistics, table)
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


def finish_search(table: Table, search: Search, monitor: Monitor) -> tuple[Fit, bool]:
    """Take a search's best model to all rows, and say whether they held outliers.

    The first pass doubles as a look for clusters that were too rare to be in any sample.
    """
    settings, worst = search.settings, search.outlier_watch()
    start, first = search.handover().relax(settings.family), None
    if search.sample.n_rows < table.n_weighted and not monitor.stopped:
        first = accumulate(table, start.densities(), worst=worst)
        monitor.stage = "search"
        if len(worst.positions) and search.adopt(worst.positions):
            start, first = search.handover().relax(settings.family), None
    fit = finish(table, settings, start, monitor, first)
    # A long run can slide into a chance collapse that the search avoided. Stop short of it.
    while len(fit.history) > 1 and not monitor.stopped:
        assert fit.statistics is not None
        if not search.has_new_collapse(fit.statistics):
            break
        shorter = settings._replace(max_iter=len(fit.history) // 2)
        fit = finish(table, shorter, start, monitor, first)._replace(converged=True)
    return fit, len(worst.positions) > 0


def _plain_start(table: Table, settings: Settings, given: Given, rng: Random) -> Mixture:
    """Return the user's start, with what is missing from it filled in."""
    family, k = settings.family, settings.n_components
    if given.weights is not None and given.means is not None and given.covariances is not None:
        return Mixture(family, given.weights, given.means, given.covariances)
    sample = table.sample(max(_START_ROWS, 100 * k), rng)
    # Textbook EM measures distances in the data's own units, as scikit-learn does.
    scale = overall_spread(sample, family.isotropic or not settings.automatic)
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
    start = estimate(statistics, _ridge(settings, statistics, table), fallback)
    parts = zip(start.arrays, given.arrays, strict=True)
    return Mixture(family, *(own if part is None else part for own, part in parts))


def _fit_once(table: Table, settings: Settings, given: Given, rng: Random, monitor: Monitor) -> Fit:
    is_free = all(part is None for part in given.arrays)
    if not (settings.automatic and is_free and settings.n_components > 1 and settings.max_iter):
        start = _plain_start(table, settings, given, rng)
        return finish(table, settings, start, monitor, likelihood=given.likelihood)
    assert isinstance(rng, np.random.Generator)
    monitor.stage, search = "search", Search(table, settings, rng, monitor)
    search.run()
    return finish_search(table, search, monitor)[0]


def fit_mixture(
    table: Table, settings: Settings, given: Given, rng: Random, monitor: Monitor
) -> Fit:
    """Fit ``n_init`` times, and return the best."""
    n_init = settings.n_init if given.means is None and settings.max_iter else 1
    # Textbook settings rank fits as scikit-learn does, by likelihood alone.
    is_refereed = settings.automatic or settings.reg_covar is None
    best, best_merit = None, -math.inf
    for _ in range(n_init):
        try:
            fit = _fit_once(table, settings, given, rng, monitor)
        except SingularCovarianceError:
            if table.dtype != FLOAT32:
                raise
            table = table.in_float64()  # rounding in float32 may be all that was wrong
            fit = _fit_once(table, settings, given, rng, monitor)
        merit = fit.history[-1] if fit.history else -math.inf
        if n_init > 1 and is_refereed:
            merit -= collapse_penalty(fit, table)
        if best is None or merit > best_merit:
            best, best_merit = fit, merit
        if monitor.stopped:
            break
    assert best is not None
    return best


def collapse_penalty(fit: Fit, table: Table) -> float:
    """Return the mean log-likelihood that a fit owes to chance collapses."""
    if fit.statistics is None or fit.scales is None:
        return 0.0
    referee = Referee(table.sample(_START_ROWS, np.random.default_rng(0)))
    variances, (automatic, relative) = fit.scales
    floor = np.where(fit.floor > 0, np.minimum(fit.floor, automatic), automatic)
    return float(referee.penalties(fit.statistics, Scales(variances, Ridge(floor, relative))).sum())
