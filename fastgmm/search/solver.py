"""From settings to a fitted model: a search or a plain start, then EM on all rows."""

import math
from collections.abc import Callable

import numpy as np

from fastgmm.data.batch import Batch
from fastgmm.data.readers import FLOAT32, FLOAT64
from fastgmm.data.source import Random
from fastgmm.data.table import Table
from fastgmm.em.acceleration import VarianceReduction
from fastgmm.em.fit import Fit, Fits, finish
from fastgmm.em.settings import Given, Problem, Settings
from fastgmm.engine.sums import OutlierScan
from fastgmm.models.mixture import Mixture, SingularCovarianceError
from fastgmm.models.statistics import Statistics
from fastgmm.search import constants as c
from fastgmm.search import starts
from fastgmm.search.sample import Sample, outlier_margin
from fastgmm.search.search import Search, search

_START_ROWS = 2**14  # in the sample on which a plain start is made
_REDUCED_STEPS = 6, 18  # iterations on the sample after each pass: at least, and at most


def scan_for_outliers(found: Search, size: int = 0) -> tuple[Mixture, Statistics, Batch | None]:
    """Make a first pass over all rows, and collect those that the samples cannot stand for.

    They lie beyond any normal tail, or may belong to components that have few rows in the sample.
    """
    source, start = found.problem.source, found.best.relax(found.settings.family)
    limit = float(found.likelihoods[0]) - outlier_margin(source.n_weighted, source.n_features)
    scan = OutlierScan(c.OUTLIERS, math.inf if found.has_light_components(size) else limit)
    return start, *found.problem.rows.e_step_and_scan(start.densities(), scan)


def _variance_reduction(found: Search) -> VarianceReduction | None:
    """Offer the sample to speed up EM on all rows, if that will be slow and the sample is ample."""
    source, sample = found.problem.source, found.sample
    # In memory, the steps may cost half a pass. Elsewhere a pass costs more than its rows.
    steps = source.n_weighted // (2 * sample.size) if isinstance(source, Table) else math.inf
    if (
        sample.is_whole
        or found.needs_more_rows()
        or steps < _REDUCED_STEPS[0]
        or not found.overlaps()
    ):
        return None
    return VarianceReduction(sample.rows, int(min(steps, _REDUCED_STEPS[1])))


def fit_by_search(problem: Problem, settings: Settings, rng: np.random.Generator) -> Fits:
    """Search, look among all rows for clusters too rare to be in a sample, and finish."""
    found = search(problem, settings, rng)
    if found.sample.is_whole:
        return finish(problem, settings, found.best.relax(settings.family))
    reduction = _variance_reduction(found)
    for scans in range(c.SCANS + 1):
        start, first, outliers = scan_for_outliers(found)
        if (
            outliers is None
            or scans == c.SCANS
            or problem.monitor.stopped
            or (scans and not found.may_go_on())
        ):
            break
        strata = *found.sample.strata, outliers  # earlier ones stay, or lose their components
        has_moved = found.move_to(Sample(problem, found.sample.size, rng, strata))
        if not (found.improve(afresh=not scans) or has_moved):
            break
    return finish(problem, settings, start, first=first, reduction=reduction)


def plain_start(problem: Problem, settings: Settings, given: Given, rng: Random) -> Mixture:
    """Return the user's start, with what is missing from it filled in."""
    family, k, rows, coverage = (
        settings.family,
        settings.n_components,
        problem.rows,
        problem.coverage,
    )
    if (whole := given.whole(family)) is not None:
        return whole
    sample, form = rows.sample(max(_START_ROWS, 100 * k), rng), family.form
    values = sample.table.read(0, sample.table.n_rows, sample.table.dtype)
    variances = starts.robust_variances(starts.quantiles(values, coverage))
    # Textbook EM measures distances in the data's own units, as scikit-learn does.
    with np.errstate(over="ignore"):
        variances[:] = (
            form.project(variances[:, None])[:, 0] if settings.automatic else variances.mean()
        )
    scale = starts.as_scale(variances)
    if (means := given.parts.get("means")) is None:
        method = settings.init_params
        statistics = starts.initial_statistics(method, rows, sample, form, k, scale, coverage, rng)
    else:
        statistics = starts.partition(rows, form, means, scale, coverage).about(means)
    # A component that is nearest to no row starts wide, so that it can still be pulled in.
    wide = np.empty(statistics.scatters.shape)
    wide[...] = form.from_variances(np.square(scale))
    start = settings.update(problem)(statistics, family(statistics.counts, statistics.means, wide))
    return start.mixture.replace(**given.parts)


def _fit_once(problem: Problem, settings: Settings, given: Given, rng: Random) -> Fits:
    if settings.automatic and not given.parts and settings.n_components > 1 and settings.max_iter:
        assert isinstance(rng, np.random.Generator)
        return fit_by_search(problem, settings, rng)
    return finish(problem, settings, plain_start(problem, settings, given, rng), given)


def fit_mixture(
    problem: Problem,
    settings: Settings,
    given: Given,
    rng: Random,
    fit_once: Callable[[Problem, Settings, Given, Random], Fits] = _fit_once,
) -> Fit:
    """Fit ``n_init`` times, and return the best."""
    fits: list[Fit] = []
    n_init = settings.n_init if "means" not in given.parts and settings.max_iter else 1
    while len(fits) < n_init and not (fits and problem.monitor.stopped):
        try:
            fit = fit_once(problem, settings, given, rng).one()
            if problem.rows.dtype == FLOAT32:
                fit.mixture.densities()
        except SingularCovarianceError:
            if problem.rows.dtype != FLOAT32:
                raise
            problem.rows = problem.rows.at_least(FLOAT64)  # rounding may be all that was wrong
        else:
            fits.append(fit)
    return max(fits, key=lambda fit: fit.history[-1:])
