"""The last stage of every fit: fix the floor, run EM on all rows, and diagnose the result."""

import math
from typing import NamedTuple

import numpy as np

from fastgmm.data.passes import accumulate
from fastgmm.data.source import Source
from fastgmm.fitting.degeneracy import Referee, diagnose, inspect
from fastgmm.fitting.em import Pace, negligible_gain, run_em
from fastgmm.fitting.guide import Guide
from fastgmm.fitting.progress import Monitor
from fastgmm.fitting.rare_columns import WithRareColumns, find_blocks
from fastgmm.fitting.scales import Scales, per_iteration, within_components
from fastgmm.fitting.settings import Given, Settings
from fastgmm.model.mixture import Densities, Mixture, Ridge
from fastgmm.model.statistics import Statistics
from fastgmm.model.variational import Prior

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
    total_weight: float | None = None  # of the rows behind it
    prior: Prior | None = None  # if it is a variational posterior

    def densities(self) -> Densities:
        """Return the densities with which it predicts."""
        densities = self.mixture.densities()
        if self.prior is None or self.total_weight is None:
            return densities
        return self.prior.expect(densities, self.total_weight)


def ridge_for(settings: Settings, statistics: Statistics, source: Source) -> Ridge:
    """Return the user's ridge, or the automatic one that the statistics call for."""
    if settings.reg_covar is None:
        return within_components(statistics, source.dtype, source).ridge
    return Ridge(np.full(source.n_features, settings.reg_covar))


def revised(floor: np.ndarray, measured: Ridge) -> Ridge:
    """Keep each column's floor unless it is far off, so that likelihoods stay comparable."""
    fits = (floor < _FLOOR_DRIFT * measured.floor) & (measured.floor < _FLOOR_DRIFT * floor)
    return measured._replace(floor=np.where(fits, floor, measured.floor))


def continued_scales(
    settings: Settings, floor: np.ndarray, statistics: Statistics, dtype: np.dtype
) -> Scales:
    """Return the scales for an update that sees no rows, of a model that has this ``floor``.

    An automatic floor falls if it is far too high, and is set if it is zero. It never rises, as
    without the rows a collapse could send it up and down for ever.
    """
    variances, (measured, relative) = within_components(statistics, dtype)
    if settings.reg_covar is not None:
        return Scales(variances, Ridge(np.full_like(measured, settings.reg_covar)))
    is_kept = (floor > 0) & (floor < _FLOOR_DRIFT * measured)
    return Scales(variances, Ridge(np.where(is_kept, floor, measured), relative))


def take_step(fit: Fit, statistics: Statistics, settings: Settings, dtype: np.dtype) -> Fit:
    """Return the fit after one exact EM step, from statistics that were taken under it."""
    scales = continued_scales(settings, fit.floor, statistics, dtype)
    total = float(statistics.counts.sum())
    mixture, objective = settings.rule(scales.ridge, total).update(statistics, fit.mixture)
    history = [*fit.history, float(objective[0]) / total]
    pace = final_pace(settings, mixture.n_parameters, total, statistics.row_weight)
    # With no forecast, allow for many more gains like the last.
    tolerance = pace.tolerance / (_HORIZONS[0] if pace.forecast else 1)
    converged = len(history) > 1 and bool(abs(history[-1] - history[-2]) < tolerance)
    found = inspect(statistics, within_components(statistics, dtype))
    degenerate = diagnose(statistics, found) if settings.prior is None else {}
    model = mixture, mixture.densities().factors, scales.ridge.floor
    return Fit(*model, history, converged, degenerate, total_weight=total, prior=settings.prior)


def _referee(source: Source, mixture: Mixture) -> Referee:
    sample = source.sample(_REFEREE_ROWS, np.random.default_rng(0))
    return Referee(sample, mixture.family, mixture.weights.size)


def final_pace(settings: Settings, n_parameters: int, total: float, row_weight: float) -> Pace:
    """Return the pace of EM on all rows, which have a ``total`` weight."""
    if settings.tol is not None:
        # scikit-learn's Bayesian bound is a total, and its likelihood a mean.
        tolerance = settings.tol if settings.prior is None else settings.tol / total
        return Pace(settings.max_iter, tolerance, forecast=False, accelerate=settings.automatic)
    n_rows = total / row_weight
    pace = Pace(settings.max_iter, negligible_gain(n_parameters, n_rows), accelerate=False)
    if settings.automatic:
        return pace._replace(accelerate=True, horizon=_HORIZONS[n_rows > _MANY_ROWS])
    return pace


def finish(
    source: Source,
    settings: Settings,
    start: Mixture,
    monitor: Monitor,
    first: Statistics | None = None,
    resumed: Given | None = None,
    guide: Guide | None = None,
    seen_rounding: np.ndarray | float = 0.0,
) -> Fit:
    """Run EM on all rows. ``first`` is the statistics under ``start``, if they are known.

    ``seen_rounding`` is what a search found, which may have met a flag that a sample here lacks.
    """
    monitor.stage = "em"
    monitor.start_run()
    total = source.total_weight
    if first is None:
        point = start.densities()
        if resumed is not None and resumed.log_offsets is not None:
            point = point._replace(log_weights=resumed.log_offsets)
        elif settings.prior is not None:
            point = settings.prior.expect(point, total)
        first = accumulate(source, point)
    ridge, likelihood = ridge_for(settings, first, source), -math.inf
    if resumed is not None and resumed.floor is not None:
        likelihood = resumed.likelihood / (1.0 if settings.prior is None else total)
        ridge = revised(resumed.floor, ridge) if settings.reg_covar is None else ridge
    if settings.max_iter == 0 or monitor.stopped:
        return Fit(start, start.densities().factors, ridge.floor, [], False, {})

    pace, mixture = final_pace(settings, start.n_parameters, total, source.row_weight), start
    rounding = np.zeros(source.n_features)  # of the rounded columns in which there was a collapse
    history: list[float] = []
    blocks = find_blocks(source) if settings.automatic and settings.prior is None else []
    pace = pace._replace(guide=None if blocks else guide)  # whose sample lacks rare columns
    for attempt in range(1, _MOST_FLOORS + 1):
        pace = pace._replace(max_iter=settings.max_iter - len(history))
        added = per_iteration(ridge, source)
        run = run_em(
            source,
            mixture,
            WithRareColumns(added, ridge, blocks) if blocks else settings.rule(added, total),
            pace,
            monitor,
            first=first,
            likelihood=likelihood,
            checkpoint=monitor.checkpoint,
        )
        history += run.history
        scales = within_components(run.statistics, source.dtype, source).at_least(rounding)
        found = inspect(run.statistics, scales)
        if attempt == _MOST_FLOORS or settings.reg_covar is not None or monitor.stopped:
            break
        if found.floored.any() and settings.prior is None:
            seen = _referee(source, start).rounding
            seen = np.where(seen > 0, seen, seen_rounding)
            rounding = np.maximum(rounding, seen * found.floored.any(axis=(0, 1)))
        better = revised(ridge.floor, scales.ridge)
        if (rounding > ridge.floor).any():
            ridge = better._replace(floor=np.maximum(better.floor, rounding))
            mixture, history = start, []
        elif (better.floor != ridge.floor).any() and len(history) < settings.max_iter:
            ridge = better
            mixture, _ = settings.rule(ridge, total).update(run.statistics, run.mixture)
        else:
            break
        first, likelihood = None, -math.inf
    model = run.mixture, run.mixture.densities().factors, ridge.floor
    # A prior prevents collapse, and is meant to empty components.
    degenerate = diagnose(run.statistics, found) if settings.prior is None else {}
    return Fit(*model, history, run.converged, degenerate, run.statistics, scales)


def collapse_penalty(fit: Fit, source: Source) -> float:
    """Return the mean log-likelihood that a fit owes to chance collapses."""
    if fit.statistics is None or fit.scales is None:
        return 0.0
    referee = _referee(source, fit.mixture)
    variances, (automatic, relative) = fit.scales
    floor = np.where(fit.floor > 0, np.minimum(fit.floor, automatic), automatic)
    return float(referee.judge(fit.statistics, Scales(variances, Ridge(floor, relative)))[0][0])
