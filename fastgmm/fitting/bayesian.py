"""The automatic solver for variational Bayes.

From a start with too many components, variational EM takes thousands of iterations to empty the
spare ones. So the start is the maximum-likelihood fit that BIC chooses, with the rest empty.
"""

import numpy as np

from fastgmm.data.source import Random, Source
from fastgmm.fitting.em import Pace, run_em
from fastgmm.fitting.finishing import Fit, finish, ridge_for
from fastgmm.fitting.progress import Monitor
from fastgmm.fitting.samples import sample_sizes
from fastgmm.fitting.selection import pool_for, select
from fastgmm.fitting.settings import Given, Settings
from fastgmm.fitting.solver import fit_mixture, plain_start
from fastgmm.model.mixture import Mixture, SingularCovarianceError
from fastgmm.model.statistics import Statistics

_SIZES_PER_ROUND = 16
_RACE_ITERATIONS, _RACE_NATS = 100, 0.1


def _plain(settings: Settings, k: int) -> Settings:
    return Settings(settings.family, k, None, None, settings.max_iter)


def bayesian_pool(source: Source, settings: Settings) -> int:
    """Return the size of one sample from which all those of a fit can be drawn."""
    return pool_for(source, [_plain(settings, settings.n_components)])


def _chosen_by_bic(
    source: Source, settings: Settings, rng: np.random.Generator, monitor: Monitor
) -> Statistics:
    """Choose among sizes up to K, coarsely and then more finely if they are many."""
    low, high = 1, max(min(settings.n_components, source.n_weighted // 4), 1)
    while True:
        sizes = list(range(low, high + 1))
        if len(sizes) > _SIZES_PER_ROUND:
            sizes = sorted({round(k) for k in np.geomspace(low, high, _SIZES_PER_ROUND // 2)})
        _, winner = select(source, [_plain(settings, k) for k in sizes], "bic", rng, monitor)
        if len(sizes) > high - low or monitor.stopped:
            assert winner.fit is not None
            counts = winner.fit.mixture.weights * source.total_weight
            return winner.fit.mixture.as_statistics(counts, source.row_weight)
        at = sizes.index(winner.k)
        low = sizes[at - 1] + 1 if at else low
        high = sizes[at + 1] - 1 if at + 1 < len(sizes) else high


def _padded(statistics: Statistics, k: int) -> Statistics:
    """Put the heaviest components first, as stick-breaking favours, and empty ones last."""
    order = np.argsort(-statistics.counts[0], kind="stable")
    order, used = np.pad(order, (0, k - len(order)), "edge"), np.arange(k) < len(order)
    scatters = statistics.scatters
    if not statistics.family.shared:
        scatters = scatters.take(order, 1) * used[:, None, None]
    counts, means = statistics.counts.take(order, 1) * used, statistics.means.take(order, 1)
    return statistics._replace(counts=counts, means=means, scatters=scatters)


def _start(
    source: Source, settings: Settings, rng: np.random.Generator, monitor: Monitor
) -> Mixture:
    """Race the chosen start against one that uses every component, which some priors prefer."""
    chosen = _padded(_chosen_by_bic(source, settings, rng, monitor), settings.n_components)
    ridge, monitor.stage = ridge_for(settings, chosen, source), "search"
    sparse, _ = settings.rule(ridge, source.total_weight).update(chosen)
    sample = source.sample(sample_sizes(source, settings.n_components)[0], rng)
    starts = Mixture.concatenate([sparse, plain_start(sample, settings, Given(), rng)])
    pace = Pace(_RACE_ITERATIONS, _RACE_NATS / sample.total_weight)
    run = run_em(sample, starts, settings.rule(ridge, sample.total_weight), pace, monitor)
    # The sample may lack a rare cluster that the sparse start has.
    return sparse if run.likelihoods[0] >= run.likelihoods[1] else run.mixture.select(slice(1, 2))


def fit_bayesian(
    source: Source, settings: Settings, given: Given, rng: Random, monitor: Monitor
) -> Fit:
    """Fit ``n_init`` times, and return the fit with the highest bound."""
    if not (settings.automatic and given.means is None and settings.max_iter):
        return fit_mixture(source, settings, given, rng, monitor)
    assert isinstance(rng, np.random.Generator)
    fits: list[Fit] = []
    while len(fits) < settings.n_init and not (fits and monitor.stopped):
        try:
            fits.append(finish(source, settings, _start(source, settings, rng, monitor), monitor))
        except SingularCovarianceError:
            if source.dtype == np.float64:
                raise
            source = source.in_float64()
    return max(fits, key=lambda fit: fit.history[-1:])
