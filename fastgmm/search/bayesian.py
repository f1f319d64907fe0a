"""The automatic solver for variational Bayes.

From a start with too many components, variational EM takes thousands of iterations to empty the
spare ones. So the start is the maximum-likelihood fit that BIC chooses, with the rest empty.
"""

import numpy as np

from fastgmm.data.source import Random
from fastgmm.em.fit import Fit, Fits, finish
from fastgmm.em.loop import run_em
from fastgmm.em.settings import Given, Problem, Settings
from fastgmm.em.stopping import StoppingRule
from fastgmm.models.mixture import Mixture
from fastgmm.models.statistics import Statistics
from fastgmm.models.variational import Conjugate
from fastgmm.search.sample import sample_sizes
from fastgmm.search.selection import select
from fastgmm.search.solver import fit_mixture, plain_start

_SIZES_PER_ROUND = 16
_ITERATIONS, _NEGLIGIBLE_NATS = 100, 0.1  # with which the two starts are compared


def _chosen_by_bic(problem: Problem, settings: Settings, rng: np.random.Generator) -> Statistics:
    """Choose among sizes up to K, coarsely and then more finely if they are many."""
    source = problem.source
    low, high = 1, max(min(settings.n_components, source.n_weighted // 4), 1)
    while True:
        sizes = list(range(low, high + 1))
        if len(sizes) > _SIZES_PER_ROUND:
            sizes = sorted({round(k) for k in np.geomspace(low, high, _SIZES_PER_ROUND // 2)})
        grid = [Settings(settings.family, k, max_iter=settings.max_iter) for k in sizes]
        _, winner = select(problem, grid, "bic", rng)
        if len(sizes) > high - low or problem.monitor.stopped:
            assert winner.fit is not None
            counts = winner.fit.mixture.weights * source.total_weight
            return winner.fit.mixture.as_statistics(counts, source.row_weight)
        at = sizes.index(winner.k)
        low = sizes[at - 1] + 1 if at else low
        high = sizes[at + 1] - 1 if at + 1 < len(sizes) else high


def _padded(statistics: Statistics, k: int) -> Statistics:
    """Put the heaviest components first, as stick-breaking favours, and empty ones last."""
    ordered = statistics.pick(np.argsort(-statistics.counts[0], kind="stable"))
    if not (spare := k - ordered.counts.size):
        return ordered
    return ordered.beside(
        Statistics.of_nothing(ordered.form, ordered.means[:, -1:].repeat(spare, 1))
    )


def _fit_from_bic(problem: Problem, settings: Settings, given: Given, rng: Random) -> Fits:
    """Start from the chosen fit, or from one with every component if the prior prefers that."""
    assert isinstance(rng, np.random.Generator)
    assert isinstance(settings.prior, Conjugate)
    k, problem.monitor.stage = settings.n_components, "search"
    sparse = settings.update(problem)(_padded(_chosen_by_bic(problem, settings, rng), k)).mixture
    sample = problem.rows.sample(sample_sizes(problem.source, k)[0], rng)
    weight, problem.monitor.stage = sample.source.total_weight, "search"
    sampled = settings._replace(prior=Conjugate(settings.prior.parameters, weight))
    both = Mixture.concatenate([sparse, plain_start(problem.on(sample), sampled, given, rng)])
    rule = StoppingRule(_ITERATIONS, _NEGLIGIBLE_NATS / weight)
    run = run_em(sample, both, sampled.update(problem), rule, problem.monitor)
    # The other start wins only by keeping more components. With fewer it has lost a cluster: a
    # rare one, or one that is undervalued since a diagonal model's bound charges for a full one.
    live = (run.statistics.counts > sample.source.row_weight).sum(axis=1)
    is_sparse = run.likelihoods[0] >= run.likelihoods[1] or live[0] >= live[1]
    return finish(problem, settings, sparse if is_sparse else run.mixture.select(slice(1, 2)))


def fit_bayesian(problem: Problem, settings: Settings, given: Given, rng: Random) -> Fit:
    """Fit ``n_init`` times, and return the fit with the highest bound."""
    if settings.automatic and "means" not in given.parts and settings.max_iter:
        return fit_mixture(problem, settings, given, rng, _fit_from_bic)
    return fit_mixture(problem, settings, given, rng)
