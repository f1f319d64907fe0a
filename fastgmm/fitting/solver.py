"""From settings to a fitted model: a search or a plain start, then EM on all rows."""

import math
from functools import partial

import numpy as np

from fastgmm.data.readers import FLOAT32
from fastgmm.data.source import Random, Source
from fastgmm.fitting import starts
from fastgmm.fitting.finishing import Fit, collapse_penalty, finish, ridge_for
from fastgmm.fitting.progress import Monitor
from fastgmm.fitting.scales import overall_spread
from fastgmm.fitting.search import Search
from fastgmm.fitting.settings import Given, Settings
from fastgmm.model.mixture import Mixture, SingularCovarianceError

_START_ROWS = 2**14  # in the sample on which a plain start is made
# A run whose last step gained more than both, per row and in all, is in the middle of a collapse.
_CALM_GAIN, _CALM_NATS = 1e-3, 3.0
_MOST_LOOKS = 3  # for outlying rows, each after the last look changed the model


def finish_search(source: Source, search: Search, monitor: Monitor) -> tuple[Fit, bool]:
    """Take a search's best model to all rows, and say whether they held outliers.

    The first pass doubles as a look for clusters that were too rare to be in any sample.
    """
    settings, saw_outliers = search.settings, False
    start, first = search.handover().relax(settings.family), None
    for _ in range(_MOST_LOOKS if search.sample.n_rows < source.n_weighted else 0):
        monitor.stage = "search"
        start, first, worst, _ = search.look()
        saw_outliers |= worst is not None
        if monitor.stopped or worst is None or not search.adopt(worst):
            break
        start, first = search.handover().relax(settings.family), None

    def has_new_collapse(fit: Fit) -> bool:
        if settings.reg_covar is not None or fit.statistics is None:
            return False
        if search.best.mixture.family is not settings.family:
            return False
        return bool(
            (search.collapses(fit.statistics) & ~search.collapses(search.best.statistics)).any()
        )

    # A long run can slide onto a few chance rows that the search avoided. Stop short of them, as
    # no other gain is left by then. Rows that claim a component at once are not chance.
    finish_with = partial(
        finish,
        source,
        start=start,
        monitor=monitor,
        first=first,
        guide=search.guide(),
        seen_rounding=search.rounding,
    )
    whole = fit = finish_with(settings)
    if not has_new_collapse(whole):
        return whole, saw_outliers
    calm = max(_CALM_GAIN, _CALM_NATS / source.n_weighted)
    while len(fit.history) > 3 and not monitor.stopped:
        fit = finish_with(settings._replace(max_iter=len(fit.history) // 2))
        is_sound = not has_new_collapse(fit) or (len(fit.history) <= 3 and not fit.degenerate)
        if is_sound and fit.history and np.ptp(fit.history[-2:]) < calm:
            return fit._replace(converged=whole.converged), saw_outliers
    return whole, saw_outliers


def plain_start(source: Source, settings: Settings, given: Given, rng: Random) -> Mixture:
    """Return the user's start, with what is missing from it filled in."""
    family, k = settings.family, settings.n_components
    if given.weights is not None and given.means is not None and given.covariances is not None:
        return Mixture(family, given.weights, given.means, given.covariances)
    sample = source.sample(max(_START_ROWS, 100 * k), rng)
    # Textbook EM measures distances in the data's own units, as scikit-learn does.
    scale = overall_spread(sample, family.isotropic or not settings.automatic)
    if given.means is None:
        statistics = starts.initial_statistics(
            settings.init_params, source, sample, family, k, scale, rng
        )
    else:
        statistics = starts.partition(source, family, given.means, scale).about(given.means)
    # A component that is nearest to no row starts wide, so that it can still be pulled in.
    wide = np.empty(statistics.scatters.shape)
    wide[...] = family.from_variances(np.square(scale))
    fallback = Mixture(family, statistics.counts, statistics.means, wide)
    rule = settings.rule(ridge_for(settings, statistics, source), source.total_weight)
    start, _ = rule.update(statistics, fallback)
    parts = zip(start.arrays, given.arrays, strict=True)
    return Mixture(family, *(own if part is None else part for own, part in parts))


def _fit_once(
    source: Source, settings: Settings, given: Given, rng: Random, monitor: Monitor
) -> Fit:
    is_free = all(part is None for part in given.arrays)
    if not (settings.automatic and is_free and settings.n_components > 1 and settings.max_iter):
        start = plain_start(source, settings, given, rng)
        return finish(source, settings, start, monitor, resumed=given)
    assert isinstance(rng, np.random.Generator)
    monitor.stage, search = "search", Search(source, settings, rng, monitor)
    search.run()
    return finish_search(source, search, monitor)[0]


def fit_mixture(
    source: Source, settings: Settings, given: Given, rng: Random, monitor: Monitor
) -> Fit:
    """Fit ``n_init`` times, and return the best."""
    n_init = settings.n_init if given.means is None and settings.max_iter else 1
    # Textbook settings rank fits as scikit-learn does, by likelihood alone.
    is_refereed = (settings.automatic or settings.reg_covar is None) and settings.prior is None
    best, best_merit = None, -math.inf
    for _ in range(n_init):
        try:
            fit = _fit_once(source, settings, given, rng, monitor)
        except SingularCovarianceError:
            if source.dtype != FLOAT32:
                raise
            source = source.in_float64()  # rounding in float32 may be all that was wrong
            fit = _fit_once(source, settings, given, rng, monitor)
        merit = fit.history[-1] if fit.history else -math.inf
        if n_init > 1 and is_refereed:
            merit -= collapse_penalty(fit, source)
        if best is None or merit > best_merit:
            best, best_merit = fit, merit
        if monitor.stopped:
            break
    assert best is not None
    return best
