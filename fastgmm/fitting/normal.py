"""The maximum-likelihood fit of one normal distribution."""

from functools import partial

import numpy as np

from fastgmm.data.coverage import AMPLE_SHARE, measure_coverage
from fastgmm.data.passes import accumulate
from fastgmm.data.source import Coverage, Source
from fastgmm.data.table import Table
from fastgmm.fitting.em import Pace, run_em
from fastgmm.fitting.progress import Monitor
from fastgmm.fitting.scales import quantiles
from fastgmm.model.families import FULL, Family, diagonals
from fastgmm.model.mixture import Densities, Mixture, Ridge, estimate
from fastgmm.model.rules import Rule
from fastgmm.model.statistics import Statistics

_CENTRE_ROWS, _SAMPLE_ROWS = 16, 2**16
_ROUNDS = [2, 4, 8, 16, 16, 32, 64, *[128] * 80]  # of iterations with momentum, between checks
_TOLERANCE = 1e-10, 1e-4  # on a round's change in standard deviations: per row, and at most


def _summarise(family: Family, coverage: Coverage | None, table: Table) -> tuple[Statistics, int]:
    table.coverage = coverage
    size = 2**10 if table.has_gaps else _CENTRE_ROWS
    ordered = quantiles(table.sample(size, np.random.default_rng(0)))
    # Moments about a typical row are exact for a constant column, and need no second pass.
    centre = ordered[None, None, len(ordered) // 2]
    densities = Densities.nearest_mean(family, centre, np.ones(table.n_features))
    return accumulate(table.in_float64(), densities, hard=True), int(table.has_gaps)


def summarise(source: Source, family: Family = FULL) -> tuple[Statistics, bool]:
    """Return the statistics of all rows in one pass, and whether any gaps were filled for that."""
    if (found := source.reduce(partial(_summarise, family, source.coverage))) is None:
        return Statistics.of_nothing(family, np.zeros((1, 1, source.n_features))), False
    return found[0], found[1] > 0


def _least_ridge(statistics: Statistics) -> Ridge:
    """Return a ridge that is lost in rounding, yet lets dependent and constant columns through."""
    variances = diagonals(statistics.scatters)[0, 0] / statistics.counts[0, 0]
    return Ridge(np.where(variances > 0, 1e-24 * variances, 1e-100), 1e-14 * len(variances) ** 0.5)


def expectation(source: Source, past: Statistics) -> Statistics:
    """Return the rows' expected statistics under the normal that ``past`` gives."""
    return accumulate(source.in_float64(), estimate(past, _least_ridge(past)).densities())


def _iterate(source: Source, mixture: Mixture, rule: Rule) -> tuple[Mixture, Statistics, bool]:
    """Run EM until the parameters stand still, which the flat likelihood cannot tell."""
    tolerance = min(_TOLERANCE[0] * source.n_weighted, _TOLERANCE[1])
    for length in _ROUNDS:
        run = run_em(source, mixture, rule, Pace(length, 0.0, forecast=False), Monitor())
        before, mixture = mixture, run.mixture
        spreads = np.sqrt(diagonals(mixture.covariances))
        shift = np.abs(mixture.means - before.means) / spreads
        stretch = np.abs(mixture.covariances - before.covariances) / FULL.outer(spreads)
        if max(shift.max(), stretch.max()) < tolerance:
            return mixture, run.statistics, True
    return mixture, run.statistics, False


def fit_with_gaps(
    source: Source, rough: Statistics, past: Statistics | None
) -> tuple[Statistics, bool]:
    """Return the statistics at the maximum, with those of the ``past``, and whether EM got there.

    ``rough`` is what `summarise` gave.
    """
    source = source.in_float64()
    # The rough variances count each gap as if it were at the median.
    shares = (source.coverage or measure_coverage(source)).shares
    divisors = shares * source.total_weight + (0 if past is None else past.counts[0, 0])
    rough = rough if past is None else past.merge(rough)
    ridge = _least_ridge(rough)
    variances = diagonals(rough.scatters) / divisors + ridge.floor
    mixture = Mixture(FULL, np.ones((1, 1)), rough.means, FULL.from_variances(variances))
    if past is None and source.n_weighted > 2 * _SAMPLE_ROWS and shares.min() > AMPLE_SHARE:
        sample = source.sample(_SAMPLE_ROWS, np.random.default_rng(0)).in_float64()
        mixture = _iterate(sample, mixture, Rule(ridge))[0]
        # A little of the rough start keeps what the sample lacks within reach.
        mixture.covariances[...] += FULL.from_variances(1e-6 * variances)
    _, statistics, converged = _iterate(source, mixture, Rule(ridge, past))
    statistics = statistics if past is None else past.merge(statistics)
    varies = diagonals(rough.scatters) > 0
    return statistics._replace(scatters=statistics.scatters * FULL.outer(varies)), converged
