"""The maximum-likelihood fit of one normal distribution."""

from functools import partial

import numpy as np

from fastgmm.data.coverage import AMPLE_SHARE, measure_coverage
from fastgmm.data.readers import FLOAT64
from fastgmm.data.table import Table
from fastgmm.em.loop import Run, run_em
from fastgmm.em.stopping import StoppingRule
from fastgmm.engine.devices import Device
from fastgmm.engine.engine import Engine
from fastgmm.models.densities import Densities
from fastgmm.models.families import Full
from fastgmm.models.floor import Floor
from fastgmm.models.forms import DENSE, Form, diagonals
from fastgmm.models.mixture import Mixture
from fastgmm.models.statistics import Statistics
from fastgmm.models.update import PastRows, Update

_CENTRE_ROWS, _SAMPLE_ROWS, _MOST_ITERATIONS = 16, 2**16, 10_000
_TOLERANCE = 1e-9, 1e-4  # on the way left to go, in standard deviations: per row, and at most


def _medians(rows: np.ndarray) -> np.ndarray:
    """Return a middle value of each column, or NaN if it has none."""
    ordered = np.sort(rows, axis=0).astype(float, copy=False)
    if not np.isnan(ordered[-1].sum()):
        return ordered[len(ordered) // 2]
    return ordered[np.count_nonzero(ordered == ordered, axis=0) // 2, np.arange(rows.shape[1])]


def _summarise(device: Device, form: Form, table: Table) -> tuple[Statistics, int]:
    # Moments about a typical row are exact for a constant column, and need no second pass.
    size = 2**10 if table.has_missing else _CENTRE_ROWS
    centre = _medians(table.draw(size, np.random.default_rng(0)).rows)
    if table.has_missing and np.isnan(centre).any():
        centre = np.where(centre == centre, centre, measure_coverage(table).means)
    densities = Densities.nearest_mean(form, centre[None, None], np.ones(table.n_features))
    statistics = Engine(table, device).at_least(FLOAT64).e_step(densities, hard=True)
    return statistics, int(table.has_missing)


def summarise(rows: Engine, form: Form = DENSE) -> tuple[Statistics, bool]:
    """Return the statistics of all rows in one pass, and whether missing values were filled in."""
    if (found := rows.reduce(partial(_summarise, rows.device, form))) is None:
        return Statistics.of_nothing(form, np.zeros((1, 1, rows.source.n_features))), False
    return found[0], found[1] > 0


def _update(statistics: Statistics) -> Update:
    """Return an update whose floor is lost in rounding, yet lets singular samples through."""
    variances = statistics.typical_variances()[0]
    floors = np.where(variances > 0, 1e-24 * variances, 1e-100)
    return Update(Full, floor=Floor.without_rows(statistics, floors))


def expectation(rows: Engine, past: Statistics) -> Statistics:
    """Return the rows' expected statistics under the normal that ``past`` gives."""
    return rows.at_least(FLOAT64).e_step(_update(past)(past).mixture.densities())


def _distance(old: Mixture, new: Mixture) -> np.ndarray:
    """Return the largest change of a parameter, in standard deviations."""
    spreads = np.sqrt(new.variances)
    shift = np.abs(new.means - old.means) / spreads
    stretch = np.abs(new.covariances - old.covariances) / DENSE.outer(spreads)
    return np.array([max(shift.max(), stretch.max())])


def _iterate(rows: Engine, start: Mixture, update: Update) -> Run:
    """Run EM until the parameters stand still, which the flat likelihood cannot tell."""
    tolerance = min(_TOLERANCE[0] * rows.source.n_weighted, _TOLERANCE[1])
    return run_em(
        rows, start, update, StoppingRule(_MOST_ITERATIONS, tolerance, distance=_distance)
    )


def fit_with_missing(
    rows: Engine, rough: Statistics, past: Statistics | None
) -> tuple[Statistics, bool]:
    """Return the statistics at the maximum, with those of the ``past``, and whether EM got there.

    ``rough`` is what `summarise` gave.
    """
    rows, source = rows.at_least(FLOAT64), rows.source
    # The rough variances count each missing value as if it were at the median.
    shares = measure_coverage(source).shares
    divisors = shares * source.total_weight + (0 if past is None else past.counts[0, 0])
    rough = rough if past is None else past.merge(rough)
    update = _update(rough)
    assert update.floor is not None
    variances = diagonals(rough.scatters) / divisors + update.floor.variances
    start: Mixture = Full(np.ones((1, 1)), rough.means, DENSE.from_variances(variances))
    if past is not None:
        update = update._replace(prior=PastRows(past))
    elif source.n_weighted > 2 * _SAMPLE_ROWS and shares.min() > AMPLE_SHARE:
        start = _iterate(rows.sample(_SAMPLE_ROWS, np.random.default_rng(0)), start, update).mixture
        # A little of the rough start keeps what the sample lacks within reach.
        diagonals(start.covariances)[...] += 1e-6 * variances
    run = _iterate(rows, start, update)
    statistics = run.statistics if past is None else past.merge(run.statistics)
    varies = DENSE.outer(diagonals(rough.scatters) > 0)
    return statistics._replace(scatters=statistics.scatters * varies), bool(run.converged[0])
